"""The loop. Read `loop.py`, then `model_call.py` and `tool_call.py`; the other files are their helpers."""
