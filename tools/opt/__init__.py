"""`abele-opt`: xdsl-opt that also reads ONNX, checks numerics, and keeps its errors short.

The dialects, the passes and the targets arrive through the plugin in `tools/universe.py`.
"""

import gc
from collections.abc import Sequence

from ..terminal import exit_code_of


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> None:
        # Importing makes many objects and no garbage, so the collector need never look at them.
        gc.disable()
        try:
            from .driver import run_opt
        finally:
            gc.enable()
        if argv is None:
            gc.freeze()
        run_opt(argv)

    return exit_code_of("abele-opt", run)
