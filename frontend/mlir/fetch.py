"""The pass that chooses other outputs for a module in graph IR."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.transforms.dead_code_elimination import dce

from ...dialects.exchange import HostLoadOp, HostStoreOp
from ...dialects.graph import ReadOp
from ...dialects.names import from_ir, tensor_name, to_ir
from ...passes.analysis.levels import is_tile_ir
from ...passes.base import Pass
from ...passes.inplace.functionalize import functionalize
from ...passes.utils.streams import streams_to_host
from ...support.errors import InputError
from ...support.messages import suggestion
from .inspection import entry_function


@dataclass(frozen=True)
class FetchPass(Pass):
    """Afterwards the outputs are the `tensors` named, and work that none of them needs is gone.

    A name is that of an input, an output, a variable that is read, or an op's `name` attribute.
    """

    name = "fetch-tensors"
    needs = ()
    tensors: tuple[str, ...]

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        return cls(tuple(to_ir(name).data for name in names))

    def rewrite(self, module: ModuleOp) -> None:
        if is_tile_ir(module):
            raise InputError("tile IR has no tensors to fetch; use IR from before lower-to-tile")
        functionalize(module)
        streams_to_host(module)
        entry = entry_function(module)
        values = _named_values(entry)
        for store in [op for op in entry.walk() if isinstance(op, HostStoreOp)]:
            store.detach()
            store.erase()
        block = entry.body.block
        assert block.last_op is not None
        for name in (from_ir(StringAttr(text)) for text in self.tensors):
            if name not in values:
                remedy = suggestion(name, values, "print the IR earlier in the pipeline")
                raise InputError(f"the IR has no tensor named {name!r}; {remedy}")
            block.insert_op_before(HostStoreOp(name, values[name]), block.last_op)
        dce(module)


def _named_values(function: FuncOp) -> dict[str, SSAValue]:
    ops = function.body.block.ops
    values: dict[str, SSAValue] = {name: op.results[0] for op in ops if (name := _name_of(op))}
    return values | {op.stream_name: op.value for op in ops if isinstance(op, HostStoreOp)}


def _name_of(op: Operation) -> str | None:
    if isinstance(op, HostLoadOp):
        return op.stream_name
    if isinstance(op, ReadOp):
        return tensor_name(op) or from_ir(op.variable.root_reference)
    return tensor_name(op) if op.results else None
