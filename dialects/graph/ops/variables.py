"""Variables, which outlive a run, and the ops that read and assign them."""

from abc import ABC
from collections.abc import Iterable
from math import prod

from xdsl.dialects.builtin import (
    StringAttr,
    SymbolNameConstraint,
    SymbolRefAttr,
    TensorType,
    UnitAttr,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    ParsingState,
    PrintingState,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, SymbolOpInterface
from xdsl.utils.hints import isa

from ....support.conventions.replicas import Sharding
from ....support.dtypes import StaticShape, is_float
from ...interfaces import HasEffects, reads, writes
from ...names import from_ir, hint, to_ir
from ...syntax import (
    RESULT_TYPE,
    VALUE_TYPE,
    Integer,
    flag,
    integer,
    require,
)
from ...types import (
    check_size,
    dtype_of,
    encoding_of,
    is_open,
    shape_of,
    static_shape_of,
)
from ..blocks import BlocksAttr
from ..dense import Dense
from ..literal import LiteralAttr
from ..panels import PanelsAttr
from ..sources import ComputedAttr, ShardAttr, UniformAttr, VariableSource


@irdl_custom_directive
class InitialValue(CustomDirective):
    """The directive for a variable's source. `dense<...>` is a literal, and needs no type."""

    source: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if not parser.parse_optional_keyword("dense"):
            self.source.parse(parser, state)
            return
        dense, type = Dense.parse(parser), state.properties["type"]
        if parser.parse_optional_punctuation(":"):
            stated = parser.parse_type()
            fits = (shape_of(stated), dtype_of(stated)) == (shape_of(type), dtype_of(type))
            require(fits, f"the elements must be those of {type}", stated)
        self.source.set(state, dense.literal(parser, type))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.source.print(printer, state, op)


_DECLARATION = (
    "(`remote` $remote^)? $sym_name `:` $type `=` custom<InitialValue>($source) "
    "(`shard_of` `` $shard^)? attr-dict"
)


class VariableLike(IRDLOperation, ABC):
    """Named storage that keeps its contents from run to run, with its initial value's source."""

    sym_name = prop_def(SymbolNameConstraint())
    type = prop_def()
    source = prop_def(VariableSource)
    frozen = opt_prop_def(UnitAttr)
    remote = opt_prop_def(UnitAttr)
    shard = opt_prop_def(ShardAttr)
    traits = traits_def(SymbolOpInterface())
    custom_directives = (InitialValue,)
    assembly_format = f"(`frozen` $frozen^)? {_DECLARATION}"

    def __init__(self, name: str, type: Attribute, source: VariableSource, frozen: bool = False):
        # `@main` is the entry function's. Another spelling keeps the name for `from_ir`.
        symbol = StringAttr("%6Dain") if name == "main" else to_ir(name)
        properties = {"sym_name": symbol, "type": type, "source": source}
        super().__init__(properties={**properties, "frozen": flag(frozen)})

    @property
    def variable_name(self) -> str:
        return from_ir(self.sym_name)

    @property
    def sharding(self) -> Sharding | None:
        return self.shard and self.shard.data

    @property
    def whole_shape(self) -> StaticShape:
        """The shape of the tensor that the source holds: for a shard, the whole tensor's."""
        return self.shard.data.whole if self.shard else static_shape_of(self.type)

    def verify_(self) -> None:
        check_size(shape_of(self.type), dtype_of(self.type))
        require(not is_open(self.type), "a variable has no open size", self.type)
        is_computed = isinstance(self.source, ComputedAttr)
        require(
            not (self.remote and is_computed), "a remote variable needs a stored value", self.source
        )
        if sharding := self.sharding:
            require(not is_computed, "a shard needs a stored value", self.source)
            check_size(sharding.whole, dtype_of(self.type))
            fits = sharding.replicas > 0 and shape_of(self.type) == (sharding.length,)
            require(fits, f"the type must be that of a {self.shard}", self.type)
        if isinstance(self.source, UniformAttr):
            require(is_float(dtype_of(self.type)), "only floats can be drawn", self.type)
        if isinstance(self.source, LiteralAttr):
            self.source.check(prod(self.whole_shape), dtype_of(self.type))


@irdl_op_definition
class VariableOp(VariableLike):
    """A weight, or other state. A `frozen` one is never assigned, so work on it is done once.

    Its source is a range of a file, a literal, a random draw, an array that the session binds by
    name, or a function without arguments that returns the value.

    A `trainable` one gets a gradient. A `mutable` one is state that the session, or another of its
    programs, may assign. Neither is ever frozen.

    A `remote` one lies on disk, and is reached only by `exchange.load` and `exchange.store`. One
    that is a `shard_of` a shape holds only this replica's part of its source.

    Example:
        graph.variable trainable @w : tensor<2xf32> = dense<[0.5, -0.5]>
        graph.variable frozen remote @table : tensor<100x8xf32> = #graph.file<"m.data", 0>
    """

    name = "graph.variable"
    trainable = opt_prop_def(UnitAttr)
    mutable = opt_prop_def(UnitAttr)
    assembly_format = (
        f"(`frozen` $frozen^)? (`trainable` $trainable^)? (`mutable` $mutable^)? {_DECLARATION}"
    )

    def verify_(self) -> None:
        require(isa(self.type, TensorType), "a variable holds a tensor", self.type)
        super().verify_()
        marks = [mark for mark in ("frozen", "trainable", "mutable") if mark in self.properties]
        require(len(marks) <= 1, "a variable takes one mark at most", marks)
        if self.trainable:
            require(is_float(dtype_of(self.type)), "only floats can train", self.type)
        if (encoding := encoding_of(self.type)) is not None:
            is_computed = isinstance(self.source, ComputedAttr)
            require(is_computed, "only a computed variable can be packed", self.source)
            is_packing = isinstance(encoding, PanelsAttr | BlocksAttr)
            require(is_packing, "the encoding must be panels or blocks", encoding)
            assert isinstance(encoding, PanelsAttr | BlocksAttr)
            encoding.data.check(shape_of(self.type))


class VariableAccessOp(HasEffects, ABC):
    """An op that refers to a variable by its symbol."""

    variable = prop_def(SymbolRefAttr)

    @property
    def symbol(self) -> str:
        """The variable's key in `symbols_of`."""
        return self.variable.root_reference.data


class VariableReadingOp(VariableAccessOp, ABC):
    """An op whose result is a variable's tensor."""

    result = result_def(TensorType)
    assembly_format = f"$variable {RESULT_TYPE}"

    def __init__(self, variable: VariableOp):
        properties = {"variable": SymbolRefAttr(variable.sym_name)}
        super().__init__(result_types=[variable.type], properties=properties)
        hint(self.result, variable.variable_name)

    def effects(self) -> Iterable[EffectInstance]:
        yield reads(self.variable)


class VariableSinkOp(VariableAccessOp, ABC):
    """An op that takes a value on behalf of a variable."""

    value = operand_def(TensorType)
    assembly_format = f"$variable `,` $value {VALUE_TYPE}"

    def __init__(self, variable: VariableOp, value: SSAValue):
        properties = {"variable": SymbolRefAttr(variable.sym_name)}
        super().__init__(operands=[value], properties=properties)


@irdl_op_definition
class ReadOp(VariableReadingOp):
    """The value that a variable has at this point.

    Example:
        graph.variable @w : tensor<4xf32> = #graph.bound
        %w = graph.read @w : tensor<4xf32>
    """

    name = "graph.read"


@irdl_op_definition
class AssignOp(VariableSinkOp):
    """Gives a variable a new value. Values read earlier stay as they were.

    Example:
        graph.variable @w : tensor<4xf32> = #graph.bound
        graph.assign @w, %x : tensor<4xf32>
    """

    name = "graph.assign"

    def effects(self) -> Iterable[EffectInstance]:
        yield writes(self.variable)


@irdl_op_definition
class AssignPartOp(VariableSinkOp):
    """Assigns a range of a variable's first axis, which starts at the position `part`.

    Example:
        graph.variable @w : tensor<4xf32> = #graph.bound
        graph.assign_part @w part 1, %x : tensor<2xf32>
    """

    name = "graph.assign_part"
    part = prop_def(Integer)
    assembly_format = f"$variable `part` $part `,` $value {VALUE_TYPE}"

    def __init__(self, variable: VariableOp, value: SSAValue, part: int):
        super().__init__(variable, value)
        self.part = integer(part)

    @property
    def positions(self) -> range:
        return range(self.part.value.data, self.part.value.data + shape_of(self.value)[0])

    def effects(self) -> Iterable[EffectInstance]:
        return reads(self.variable), writes(self.variable)

    def verify_(self) -> None:
        require(shape_of(self.value), "a part needs an axis", self.value.type)
