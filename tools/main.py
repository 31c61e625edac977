"""`abele`: describes, plans and runs models."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from ..support.errors import OptionError
from .terminal import exit_code_of

_ARRAYS = "an .npz, a folder of .npy files or a .safetensors file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}; see '{self.prog} --help'")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        # Importing this takes longer than some whole runs.
        from importlib.metadata import version

        print(f"abele {version('abele')}")
        parser.exit()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input", type=Path, metavar="X.npz", help=f"arrays named after the inputs: {_ARRAYS}"
    )
    parser.add_argument(
        "--batch-size", type=_count, metavar="B", help="walk the first axis, B rows at a time"
    )
    parser.add_argument(
        "--fetch",
        action="append",
        default=[],
        metavar="TENSOR",
        help="a tensor to write instead of the model's outputs; may be repeated",
    )
    parser.add_argument(
        "--profile", action="store_true", help="time each node, and print a table after the run"
    )
    parser.add_argument(
        "--threads", type=_count, metavar="N", help="threads to compute on (default: all cores)"
    )
    parser.add_argument(
        "--spill-dir", metavar="DIR", help="where remote tensors lie (default: the cache folder)"
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE.toml", help="the fields of abele.Options; flags win"
    )


def build_parser() -> argparse.ArgumentParser:
    # An abbreviated flag would break when a later flag starts the same way.
    parser = _Parser("abele", description="Runs ONNX models on CPUs.", allow_abbrev=False)
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("model", type=Path, metavar="MODEL", help="an .onnx or .mlir file")
        return added

    command("info", "list a model's inputs, outputs, ops and weights")

    run = command("run", "run a model on the arrays in a file")
    run.add_argument(
        "--output", type=Path, required=True, metavar="Y.npz", help=f"the results: {_ARRAYS}"
    )
    _add_run_flags(run)

    plan = command("plan", "say what a run would take, without running")
    _add_run_flags(plan)
    plan.add_argument(
        "--print-pipeline", action="store_true", help="print the passes, for abele-opt -p"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    def dispatch() -> None:
        flags = build_parser().parse_args(argv)
        # Imported here, so that --help is quick and Ctrl-C is caught from the start.
        import_module(f".commands.{flags.command}", __package__).main(flags)

    return exit_code_of("abele", dispatch)


if __name__ == "__main__":
    sys.exit(main())
