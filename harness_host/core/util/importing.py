"""Keeps the garbage collector from examining what imports create, which took a tenth of the start."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Pause the collector, move what was imported to its oldest generation, and leave it set as it was."""
    modules, was_enabled = len(sys.modules), gc.isenabled()
    if was_enabled:  # otherwise another thread may have paused it, and be about to enable it
        gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():  # what the application froze must stay so
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
