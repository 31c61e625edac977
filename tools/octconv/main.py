"""The entry point of `abele-octconv`."""

import sys
from collections.abc import Sequence

from ..terminal import exit_code_of
from .flags import PROGRAM, build_parser


def main(argv: Sequence[str] | None = None) -> int:
    def dispatch() -> None:
        flags = build_parser().parse_args(argv)
        # Imported here, so that --help is quick and Ctrl-C is caught from the start.
        from .run import run

        run(flags)

    return exit_code_of(PROGRAM, dispatch)


if __name__ == "__main__":
    sys.exit(main())
