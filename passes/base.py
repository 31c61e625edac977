"""The base class of abele's passes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.graph.ops.storage import is_pure
from ..dialects.module import record_pass


@dataclass(frozen=True)
class Pass(ModulePass, ABC):
    """A pass that notes its name in the module, so that compiling can resume from printed IR."""

    needs_pure_ir: ClassVar[bool] = True
    """Whether it takes tensors for values, and so must leave a module with in-place ops alone."""

    @abstractmethod
    def rewrite(self, module: ModuleOp) -> None: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.needs_pure_ir or is_pure(op):
            self.rewrite(op)
            record_pass(op, self.name)
