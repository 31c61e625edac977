"""`abele-opt`: xdsl-opt with abele's dialects and passes."""

from xdsl.xdsl_opt_main import xDSLOptMain

from ..dialects.registry import OWN_DIALECTS
from ..lowering import registry as lowering
from ..passes import registry as passes


class AbeleOpt(xDSLOptMain):
    def register_all_dialects(self) -> None:
        super().register_all_dialects()
        for dialect in OWN_DIALECTS:
            self.ctx.load_dialect(dialect)

    def register_all_passes(self) -> None:
        super().register_all_passes()
        for kind in (*passes.PASSES, *lowering.PASSES):
            self.register_pass(kind.name, lambda kind=kind: kind)


def main() -> None:
    AbeleOpt().run()
