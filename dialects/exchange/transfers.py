"""The `exchange` ops that move tensors between memory and remote buffers, which lie on disk."""

from abc import ABC
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import (
    IndexType,
    ShapedType,
    StringAttr,
    SymbolNameConstraint,
    SymbolRefAttr,
    TensorType,
)
from xdsl.dialects.utils import AbstractYieldOperation
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    lazy_traits_def,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_result_def,
)
from xdsl.irdl.declarative_assembly_format import (
    CustomDirective,
    OptionalOperandVariable,
    ParsingState,
    PrintingState,
    TypeDirective,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    EffectInstance,
    HasParent,
    IsTerminator,
    MemoryEffectKind,
    Pure,
    RecursiveMemoryEffect,
    SymbolOpInterface,
)
from xdsl.utils.hints import isa

from ...support.dims import is_static
from ...support.dtypes import INT32, INT64
from ..graph import VariableLike
from ..interfaces import HasEffects, reads, writes
from ..names import from_ir, to_ir
from ..syntax import DIRECTIVES, RESULT_TYPE, VALUE_TYPE, Integer, integer, require
from ..types import check_size, dtype_of, encoding_of, shape_of, size_of, tensor_type

SPILL = "spill"
"""The attribute on a buffer that the compiler made, whose contents no later run needs."""

ROW = "$buffer (`row` $row^)? custom<RowIndex>($index, type($index)) (`part` $part^)?"


def _holds_spans(index: Attribute) -> bool:
    return isinstance(index, ShapedType) and shape_of(index)[1:] == (2,)


@irdl_custom_directive
class RowIndex(CustomDirective):
    """The directive for `plus (%i : type)`, or `spans (%s : type)`, or neither."""

    index: OptionalOperandVariable
    type: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        self.index.set_empty(state)
        self.type.set_empty(state)
        if word := parser.parse_optional_keyword("plus") or parser.parse_optional_keyword("spans"):
            with parser.in_parens():
                self.index.set(state, parser.parse_unresolved_operand())
                parser.parse_punctuation(":")
                self.type.set(state, [type := parser.parse_type()])
            if _holds_spans(type) != (word == "spans"):
                parser.raise_error(f"spans are [n, 2] and an index is one integer, got {type}")

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        if index := self.index.get(op):
            printer.print_string(" spans " if _holds_spans(index.type) else " plus ")
            with printer.in_parens():
                printer.print_ssa_value(index)
                printer.print_string(" : ")
                printer.print_attribute(index.type)


@irdl_op_definition
class BufferOp(IRDLOperation):
    """A remote buffer: rows of one type, on disk. They start as zeros, and last from run to run.

    A row of open size has room for its upper bound, and a transfer moves only the real elements.

    Example:
        exchange.buffer @rows rows 8 : tensor<4xf32>
    """

    name = "exchange.buffer"
    sym_name = prop_def(SymbolNameConstraint())
    rows = prop_def(Integer)
    type = prop_def()
    traits = traits_def(SymbolOpInterface())
    assembly_format = "$sym_name `rows` $rows `:` $type attr-dict"

    def __init__(self, name: str, rows: int, type: Attribute):
        super().__init__(properties={"sym_name": to_ir(name), "rows": integer(rows), "type": type})

    @property
    def buffer_name(self) -> str:
        return from_ir(self.sym_name)

    def verify_(self) -> None:
        is_plain = isa(self.type, TensorType) and encoding_of(self.type) is None
        require(is_plain, "a row holds a plain tensor", self.type)
        require(self.rows.value.data > 0, "a buffer needs a row", self.rows.value.data)
        check_size((self.rows.value.data, size_of(self.type)), dtype_of(self.type))


RemoteSymbol = BufferOp | VariableLike
"""The target of a transfer: a buffer, or a `remote` variable, which is a buffer of one row."""


def rows_of(remote: RemoteSymbol) -> int:
    return remote.rows.value.data if isinstance(remote, BufferOp) else 1


class RowAccessOp(HasEffects, ABC):
    """A use of row `row + index` of a remote buffer, at graph or at tile level.

    The index is that of a loop, or one integer from the data. If it gives no row of the buffer,
    the run stops with an error. With a `part`, only a range of the row's first axis moves, from
    that position on.

    With `spans` in place of an index, only the ranges of the first axis that they list move, each
    to its own positions. They are i64 pairs of a start and a stop, and one that leaves the axis
    stops the run. What such a load gives at other positions is unspecified.
    """

    buffer = prop_def(SymbolRefAttr)
    row = prop_def(Integer, default_value=integer(0))
    part = opt_prop_def(Integer)
    custom_directives = (*HasEffects.custom_directives, RowIndex)

    @property
    def symbol(self) -> str:
        return self.buffer.root_reference.data

    @property
    def moved(self) -> SSAValue:
        """The tensor or the memory at this end of the transfer."""
        return self.results[0] if self.results else self.operands[0]

    @property
    def row_index(self) -> SSAValue | None:
        return None if len(self.operands) + len(self.results) == 1 else self.operands[-1]

    @property
    def spans(self) -> SSAValue | None:
        """The `row_index`, if it lists ranges of the row and does not choose one."""
        index = self.row_index
        return index if index and _holds_spans(index.type) else None

    @property
    def has_fixed_row(self) -> bool:
        return self.row_index is self.spans

    @property
    def positions(self) -> range | None:
        """The range of the row's first axis that moves, or None if the whole row does."""
        if self.part is None:
            return None
        return range(self.part.value.data, self.part.value.data + int(shape_of(self.moved)[0]))

    def verify_(self) -> None:
        require(self.part is None or shape_of(self.moved), "a part needs an axis", self.moved.type)
        check_size(shape_of(self.moved), dtype_of(self.moved))
        is_fixed = self.part is None or is_static(shape_of(self.moved)[:1])
        require(is_fixed, "a part's first axis has no open size", self.moved.type)
        require(self.row.value.data >= 0, "the row must not be negative", self.row.value.data)
        if spans := self.spans:
            require(dtype_of(spans) == INT64, "spans must be i64", spans.type)
            part = self.part and self.part.value.data
            require(part is None, "spans count in the whole row, and in no part", part)
            shape = shape_of(self.moved)
            require(shape and is_static(shape), "spans need an axis, and no open size", shape)
        elif (index := self.row_index) is not None and index.type != IndexType():
            is_integer = size_of(index) == 1 and dtype_of(index) in (INT32, INT64)
            require(is_integer, "the index must be a loop's, or one i32 or i64", index.type)


def row_properties(
    remote: RemoteSymbol | StringAttr, row: int, part: int | None = None
) -> dict[str, Attribute | None]:
    symbol = remote if isinstance(remote, StringAttr) else remote.sym_name
    start = None if part is None else integer(part)
    return {"buffer": SymbolRefAttr(symbol), "row": integer(row), "part": start}


@irdl_op_definition
class LoadOp(RowAccessOp):
    """The tensor that a row of a remote buffer holds at this point.

    The transfer starts here, and runs asynchronously until a later op needs the result.

    Example:
        exchange.buffer @rows rows 8 : tensor<4xf32>
        %y = exchange.load @rows row 2 plus (%i : tensor<i64>) : tensor<4xf32>
    """

    name = "exchange.load"
    index = opt_operand_def()
    result = result_def(TensorType)
    assembly_format = f"{ROW} {RESULT_TYPE}"

    def __init__(
        self,
        remote: RemoteSymbol,
        row: int = 0,
        index: SSAValue | None = None,
        part: range | None = None,
    ):
        properties, type = row_properties(remote, row, part.start if part else None), remote.type
        if part:
            type = tensor_type((len(part), *shape_of(type)[1:]), dtype_of(type))
        super().__init__(operands=[index], result_types=[type], properties=properties)

    def effects(self) -> Iterable[EffectInstance]:
        yield reads(self.buffer)


@irdl_op_definition
class StoreOp(RowAccessOp):
    """Writes a tensor to a row of a remote buffer, asynchronously to the ops that follow.

    Example:
        exchange.buffer @rows rows 8 : tensor<4xf32>
        exchange.store %x to @rows row 2 : tensor<4xf32>
    """

    name = "exchange.store"
    value = operand_def(TensorType)
    index = opt_operand_def()
    assembly_format = f"$value `to` {ROW} {VALUE_TYPE}"

    def __init__(
        self,
        value: SSAValue,
        remote: RemoteSymbol,
        row: int = 0,
        index: SSAValue | None = None,
        part: int | None = None,
    ):
        super().__init__(operands=[value, index], properties=row_properties(remote, row, part))

    def effects(self) -> Iterable[EffectInstance]:
        yield writes(self.buffer)


@irdl_op_definition
class WaitOp(HasEffects):
    """The deadline of the block's store of this tensor, whose memory is free from here on.

    Example:
        exchange.buffer @rows rows 8 : tensor<4xf32>
        exchange.store %x to @rows : tensor<4xf32>
        exchange.wait %x : tensor<4xf32>
    """

    name = "exchange.wait"
    value = operand_def(TensorType)
    assembly_format = f"$value {VALUE_TYPE}"

    def __init__(self, value: SSAValue):
        super().__init__(operands=[value])

    def effects(self) -> Iterable[EffectInstance]:
        yield EffectInstance(MemoryEffectKind.FREE)


class TableAccessOp(HasEffects, ABC):
    """A read of those entries of a remote variable's first axis that i64 indices name.

    A negative index counts from the end, and one that is out of range stops the run with an error.
    The op is synchronous: it ends when the entries are there.
    """

    table = prop_def(SymbolRefAttr)
    indices = operand_def()

    @property
    def symbol(self) -> str:
        return self.table.root_reference.data

    @property
    def entries(self) -> SSAValue:
        return self.results[0] if self.results else self.operands[0]

    def effects(self) -> Iterable[EffectInstance]:
        yield reads(self.table)

    def verify_(self) -> None:
        check_size(shape_of(self.entries), dtype_of(self.entries))
        require(dtype_of(self.indices) == INT64, "the indices must be i64", self.indices.type)


@irdl_op_definition
class LookupOp(TableAccessOp):
    """`graph.gather` along the first axis of a remote variable, which reads only what it needs.

    Example:
        graph.variable remote @table : tensor<100x8xf32> = #graph.bound
        %y = exchange.lookup @table[%i] : tensor<3xi64> -> tensor<3x8xf32>
    """

    name = "exchange.lookup"
    result = result_def(TensorType)
    assembly_format = (
        "$table `` `[` $indices `]` attr-dict `:` custom<Conversion>(type($indices), type($result))"
    )

    def __init__(self, table: VariableLike, indices: SSAValue):
        type = tensor_type((*shape_of(indices), *shape_of(table.type)[1:]), dtype_of(table.type))
        properties = {"table": SymbolRefAttr(table.sym_name)}
        super().__init__(operands=[indices], result_types=[type], properties=properties)


@irdl_op_definition
class YieldOp(AbstractYieldOperation[Attribute]):
    """Ends the body of an `exchange.multi` with the results of its loads.

    Example:
        exchange.buffer @rows rows 8 : tensor<4xf32>
        %y = exchange.multi -> tensor<4xf32> {
          %next = exchange.load @rows row 1 : tensor<4xf32>
          exchange.yield %next : tensor<4xf32>
        }
    """

    name = "exchange.yield"
    traits = lazy_traits_def(lambda: (IsTerminator(), Pure(), HasParent(MultiOp)))


@irdl_op_definition
class MultiOp(IRDLOperation):
    """A merged exchange: loads and stores that start together, in their order.

    None uses another's result.

    Example:
        exchange.buffer @rows rows 8 : tensor<4xf32>
        %y = exchange.multi -> tensor<4xf32> {
          exchange.store %x to @rows row 0 : tensor<4xf32>
          %next = exchange.load @rows row 1 : tensor<4xf32>
          exchange.yield %next : tensor<4xf32>
        }
    """

    name = "exchange.multi"
    loaded = var_result_def(TensorType)
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())
    assembly_format = "attr-dict-with-keyword (`->` type($loaded)^)? $body"

    def __init__(self, transfers: Sequence[Operation]):
        """Wraps detached transfers. The caller moves the uses of their results to this op's."""
        results = [result for op in transfers for result in op.results]
        body = Region(Block([*transfers, YieldOp(*results)]))
        super().__init__(result_types=[[result.type for result in results]], regions=[body])

    @property
    def transfers(self) -> list[RowAccessOp]:
        return [op for op in self.body.ops if isinstance(op, RowAccessOp)]

    def verify_(self) -> None:
        block = self.body.block
        last = block.last_op
        require(
            isinstance(last, YieldOp), "the body must end in exchange.yield", last and last.name
        )
        require(not block.args, "the body takes no arguments", block.arg_types)
        assert last is not None
        for op in block.ops:
            if op is not last:
                require(isinstance(op, LoadOp | StoreOp), "only transfers merge", op.name)
                depends = any(x.owner.parent is block for x in op.operands)
                require(not depends, "no transfer may use another's result", op.name)
        matches = last.operand_types == self.result_types
        require(matches, f"the body must yield {len(self.loaded)} results", last.operand_types)


@irdl_op_definition
class IoCopyOp(IRDLOperation):
    """Copies a tensor between the IO tiles, where transfers land, and the compute tiles.

    Example:
        %y = exchange.io_copy %x : tensor<4xf32> -> tensor<4xf32>
    """

    name = "exchange.io_copy"
    input = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    custom_directives = DIRECTIVES
    assembly_format = "$input attr-dict `:` custom<Conversion>(type($input), type($result))"

    def __init__(self, input: SSAValue):
        super().__init__(operands=[input], result_types=[input.type])

    def verify_(self) -> None:
        is_kept = self.result.type == self.input.type and encoding_of(self.input) is None
        require(is_kept, "a copy takes and gives one plain type", self.result.type)
