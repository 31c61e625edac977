"""Lowering of calls, at no cost.

Where a tensor lies depends on the ops before and after it, whichever function they are in. So
calls are inlined and lowered with their surroundings, and then the steps that stem from a call
become a function again. Call sites whose steps came out alike share it.
"""

from .inlining import inline_calls
from .sharing import share_steps

__all__ = ["inline_calls", "share_steps"]
