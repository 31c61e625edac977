"""IR from any point in the pipeline as the start of a compilation."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.passes import ModulePass

from ...dialects.graph import LOCATION, ComputedAttr, RandomOp, VariableLike
from ...dialects.graph.marks import RECOMPUTE
from ...dialects.module import functions_of, passes_done
from ...dialects.types import dtype_of
from ...passes.needs import ModuleFacts
from ...support.dtypes import Array, DType, StaticShape
from ..source import Source
from .inspection import files_of, signature_of


@dataclass(frozen=True)
class _StoredVariable:
    """A variable of the IR as a `Weight`."""

    shape: StaticShape
    dtype: DType
    source: Attribute

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class IrSource(Source):
    """A module that was parsed from text, or made by a builder."""

    def __init__(
        self,
        module: ModuleOp,
        explain: Callable[[str], AbstractContextManager[None]],
        bound: Mapping[str, Array],
    ):
        self._module, self._explain, self.bound = module, explain, bound
        self.passes_done = done = passes_done(module)
        self.facts = ModuleFacts(module)
        self.format = f"IR after {done[-1]}" if done else "IR"
        with self.explaining():
            self.signature = signature_of(module)
        self.files = files_of(module)
        self.op_counts = Counter(op.name for op in module.body.walk())
        ops = (op for function in functions_of(module) for op in function.walk())
        self.marks = frozenset(
            {RECOMPUTE, LOCATION} & {name for op in ops for name in op.attributes}
        ) | ({RandomOp.name} & self.op_counts.keys())
        self.weights = {
            op.variable_name: _StoredVariable(op.whole_shape, dtype_of(op.type), op.source)
            for op in module.ops
            if isinstance(op, VariableLike) and not isinstance(op.source, ComputedAttr)
        }

    def check_supported(self) -> None:
        """Accepts any IR: only lowering can tell, and it names the op that it cannot lower."""

    def graph_text(self) -> str:
        return "\n".join(map(str, functions_of(self._module)))

    def transformed(self, passes: Sequence[ModulePass]) -> ModuleOp:
        return self.apply(self._module.clone(), passes)

    def explaining(self, when: str = "") -> AbstractContextManager[None]:
        return self._explain(when)
