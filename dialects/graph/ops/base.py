"""The bases of the graph ops that compute one tensor from others."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence

from xdsl.dialects.builtin import IndexType, NoneType, TensorType
from xdsl.ir import Attribute, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import opt_prop_def, opt_region_def, result_def, traits_def
from xdsl.traits import EffectInstance, IsolatedFromAbove, MemoryEffectKind
from xdsl.utils.exceptions import VerifyException

from ....support.dims import Size, decide
from ....support.dtypes import DType, Shape, widened
from ...interfaces import (
    HasEffects,
    Modifier,
    ViewLike,
    overwritten_by,
    reads,
    writes,
)
from ...scalar import check_body
from ...syntax import SIGNATURE, Integer, require
from ...types import check_rank, dtype_of, encoding_of, shape_of, tensor_type

Operands = Sequence[SSAValue | Sequence[SSAValue]]

_NOT_INFERRED = NoneType()


class TensorOp(HasEffects, ABC):
    """An op with one result. Its constructor and its verifier share `infer_type`."""

    result = result_def(TensorType)

    def __init__(
        self,
        operands: Operands,
        properties: Mapping[str, Attribute | None] | None = None,
        declared: TensorType | None = None,
    ):
        """Builds the op and infers its type. `declared` gives what the operands leave open."""
        super().__init__(
            operands=operands,
            properties=properties,
            result_types=[declared or _NOT_INFERRED],
            regions=[None] * len(self.get_irdl_definition().regions),
        )
        try:
            inferred = self.infer_type()
        except Exception:
            # A caller may go on without the op, which must not stay among its operands' users.
            self.drop_all_references()
            raise
        if inferred is not declared:
            self.results = SSAValues([OpResult(inferred, self, 0)])

    @abstractmethod
    def infer_type(self) -> TensorType:
        """The result type. Raises `VerifyException` if operands and properties do not fit."""

    def packed_operand(self) -> tuple[int, Attribute] | None:
        """The position of the operand that may be packed, and the encoding that it then needs."""
        return None

    def effects(self) -> Iterable[EffectInstance]:
        return allocations(self)

    def verify_(self) -> None:
        inferred = self.infer_type()
        require(self.result.type == inferred, f"the result must be {inferred}", self.result.type)
        for position, operand in enumerate(self.operands):
            if operand.type != IndexType() and (encoding := encoding_of(operand)) is not None:
                accepted = self.packed_operand() == (position, encoding)
                require(accepted, f"operand {position} cannot be packed this way", encoding)


IN_PLACE = "(`inplace` $inplace^)?"

IN_PLACE_SIGNATURE = f"{IN_PLACE} {SIGNATURE}"


class OverwritingOp(Modifier, ABC):
    """An op that can work in place: with `inplace n`, it writes its result over operand `n`."""

    inplace = opt_prop_def(Integer)

    @property
    @abstractmethod
    def aliasable_operands(self) -> Container[int]:
        """The positions of the operands that can share storage with the result.

        The op reads no element of such an operand after it has written the result there.
        """

    @property
    def overwritten(self) -> int | None:
        return None if self.inplace is None else self.inplace.value.data

    def can_overwrite(self, position: int) -> bool:
        if position not in self.aliasable_operands:
            return False
        return self.result_types == (self.operands[position].type,)

    def effects(self) -> Iterable[EffectInstance]:
        if (operand := overwritten_by(self)) is None:
            return allocations(self)
        return reads(operand), writes(operand)

    def verify_(self) -> None:
        super().verify_()
        if (position := self.overwritten) is not None:
            rule = f"{self.name} cannot overwrite an operand"
            require(position in self.aliasable_operands, rule, position)
            rule = "to work in place there must be one result, of the operand's type"
            require(self.can_overwrite(position), rule, self.result_types)


class EpilogueOp(OverwritingOp, TensorOp, ABC):
    """An op that can do elementwise work on each result before it reaches memory.

    The epilogue takes the op's own value and then an element of each of `extras`, the
    trailing operands, which broadcast to the result. It yields the element to store.
    """

    epilogue = opt_region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    @property
    def extra_operands(self) -> Sequence[SSAValue]:
        return self.operands[1:]

    @property
    def working_dtype(self) -> DType:
        """The type in which the op computes, which is that of the epilogue's first argument."""
        return widened(dtype_of(self.operands[0]))

    @property
    def aliasable_operands(self) -> Container[int]:
        return range(len(self.operands) - len(self.extra_operands), len(self.operands))

    def with_epilogue(self, extras: Sequence[SSAValue], body: Region, dtype: DType) -> "EpilogueOp":
        """A copy of the op with these extras, this epilogue and results of `dtype`."""
        return type(self).create(
            operands=[*self.operands[: len(self.operands) - len(self.extra_operands)], *extras],
            result_types=[tensor_type(shape_of(self.result), dtype)],
            properties=dict(self.properties),
            regions=[body],
        )

    def verify_(self) -> None:
        super().verify_()
        extras, shape = self.extra_operands, shape_of(self.result)
        if self.epilogue is None:
            require(not extras, "only an epilogue takes extra operands", len(extras))
            return
        check_broadcast("extra operands", extras, shape)
        arguments = [self.working_dtype, *map(dtype_of, extras)]
        check_body(self.epilogue, arguments, [dtype_of(self.result)])


EPILOGUE_SIGNATURE = f"(`with` $extras^)? {IN_PLACE_SIGNATURE} (`epilogue` $epilogue^)?"


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    check_rank(rank := max(map(len, shapes)))
    result: list[Size] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True):
        first, *others = [size for size in sizes if size != 1] or [1]
        # An open size never broadcasts, so where it must be 1 for that, the question is raised.
        if not all(decide(first, other) for other in others):
            for size in (first, *others):
                decide(size, 1)
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise VerifyException(f"shapes must broadcast together, got {listed}")
        result.append(first)
    return tuple(result)


def check_broadcast(what: str, values: Sequence[SSAValue], shape: Shape) -> None:
    for value in values:
        fits = broadcast_shapes([shape, shape_of(value)]) == shape
        require(fits, f"{what} must broadcast to {list(shape)}", shape_of(value))


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether two shapes are equal at all sizes. Raises `Undecided` if they may be at some."""
    return a == b or (len(a) == len(b) and all(map(decide, a, b)))


def common_dtype(values: Sequence[SSAValue]) -> DType:
    dtypes = [dtype_of(value) for value in values]
    require(len(set(dtypes)) == 1, "operands must have one element type", dtypes)
    return dtypes[0]


def check_axis(axis: int, rank: int) -> int:
    require(0 <= axis < rank, f"the axis must be one of the operand's {rank}", axis)
    return axis


def replaced(shape: Shape, axis: int, size: Size) -> Shape:
    """The shape with another size on one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def allocations(op: Operation) -> list[EffectInstance]:
    """An `ALLOC` effect for each result of the op that an in-place op overwrites.

    Such a result has an identity, so CSE must not merge it with an equal one.
    """
    owned = () if isinstance(op, ViewLike) else op.results
    return [EffectInstance(MemoryEffectKind.ALLOC, x) for x in owned if _is_overwritten(x)]


def _is_overwritten(value: SSAValue) -> bool:
    """Whether an in-place op writes the value, directly or through views."""
    aliases = [value]
    for alias in aliases:
        for use in alias.uses:
            if overwritten_by(use.operation) is alias:
                return True
            if isinstance(use.operation, ViewLike):
                aliases += use.operation.results
    return False
