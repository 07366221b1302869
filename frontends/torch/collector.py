"""Putting off Python's full garbage collections while Dynamo traces.

A trace makes objects quickly, and each full collection walks all of PyTorch's too. In a deep model
that is a tenth of the trace. Young garbage is still collected.
"""

import gc
import os

_NEVER = 2**30
_usual = gc.get_threshold()[2]


def postpone() -> None:
    global _usual
    young, middle, old = gc.get_threshold()
    if old != _NEVER:
        _usual = old
        gc.set_threshold(young, middle, _NEVER)


def resume() -> None:
    """Thresholds that the program has set meanwhile stay."""
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        gc.set_threshold(young, middle, _usual)


# Another thread may start a data loader during a trace, whose end that process never sees.
os.register_at_fork(after_in_child=resume)
