"""Makes large imports and replays cheaper."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and next to no garbage, during which collecting is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """What an import makes lives for good, so it goes straight to the oldest generation, unexamined."""
    modules = len(sys.modules)
    with collector_paused():
        yield
        if len(sys.modules) > modules and not gc.get_freeze_count():  # what the application has frozen must stay so
            gc.freeze()
            gc.unfreeze()
