"""The IR dumps and the timings of `abele-opt`, which go to standard error."""

import argparse
import sys
import time
from collections.abc import Callable

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.module import unrecorded_passes
from ...lowering.to_tile import LowerToTilePass


def add_dump_flags(parser: argparse.ArgumentParser) -> None:
    for when in ("before", "after"):
        parser.add_argument(
            f"--print-ir-{when}",
            action="extend",
            type=lambda names: [name.strip() for name in names.split(",")],
            default=[],
            metavar="PASS,...",
            help=f"Print the IR to standard error {when} each of these passes",
        )
        parser.add_argument(
            f"--print-ir-{when}-all",
            action="store_true",
            help=f"Print the IR to standard error {when} every pass",
        )
    parser.add_argument(
        "--print-ir-changed",
        action="store_true",
        help="Print the IR to standard error after each pass that changes it, or after those of "
        "--print-ir-after that do",
    )


class Instrumentation:
    """What the flags ask to be shown around each pass."""

    def __init__(self, args: argparse.Namespace, printed: Callable[[ModuleOp], str]):
        self._args, self._printed = args, printed
        self.names: list[str] = [*args.print_ir_before, *args.print_ir_after]
        self.seen = set[str]()
        self._earlier: list[str | None] = []
        """For each running pass, the IR before it, if a change is looked for."""

    def apply(self, item: ModulePass, ctx: Context, module: ModuleOp) -> None:
        """Applies a pass. `after` must follow, once its result has been verified."""
        self._before(item, module)
        stages = [stage() for stage in item.stages] if isinstance(item, LowerToTilePass) else []
        if any(stage.name in self.names for stage in stages):
            # On a copy, since stages that run by themselves leave their own names in the module.
            copy = module.clone()
            for stage in stages:
                self._before(stage, copy)
                stage.apply(ctx, copy)
                self.after(stage, copy)
        start = time.perf_counter()
        item.apply(ctx, module)
        if self._args.time_passes:
            print(f"Pass {item.name} took {time.perf_counter() - start} seconds", file=sys.stderr)

    def after(self, item: ModulePass, module: ModuleOp) -> None:
        earlier = self._earlier.pop()
        if self._is_dumped_after(item) and (earlier is None or earlier != self._content(module)):
            self._dump(f"After {item.name}", module)

    def _before(self, item: ModulePass, module: ModuleOp) -> None:
        self.seen.add(item.name)
        if self._args.print_ir_before_all or item.name in self._args.print_ir_before:
            self._dump(f"Before {item.name}", module)
        compares = self._args.print_ir_changed and self._is_dumped_after(item)
        self._earlier.append(self._content(module) if compares else None)

    def _is_dumped_after(self, item: ModulePass) -> bool:
        args = self._args
        takes_all = args.print_ir_after_all or (args.print_ir_changed and not args.print_ir_after)
        return takes_all or item.name in args.print_ir_after

    def _content(self, module: ModuleOp) -> str:
        with unrecorded_passes(module):
            return self._printed(module)

    def _dump(self, title: str, module: ModuleOp) -> None:
        print(f"// -----// IR Dump {title} //----- //\n{self._printed(module)}", file=sys.stderr)
