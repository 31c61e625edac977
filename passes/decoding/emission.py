"""Turning terms back into ops: tensors over a grid of indices, and the body of a score."""

from collections.abc import Mapping
from functools import reduce
from math import prod

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import graph
from ...dialects.diagnostics import IrError
from ...dialects.graph import Emitter
from ...dialects.graph.expr import Expr
from ...dialects.graph.ops.base import broadcast_shapes
from ...dialects.types import dtype_of, is_open, shape_of, tensor_type
from ...support.dims import Atom, Compound, Dim, Operator, Size, Symbol, lower, upper
from ...support.dtypes import FLOAT32, INT32, INT64, DType
from ...support.errors import ModelError
from ..utils.body_builder import BodyBuilder
from ..utils.rewriting import emitter_at, with_operands
from ..utils.scalar_forms import scalar_results
from .terms import KEY, Application, Choice, ElementRef, Subscripts, Term, ravel, symbol_names


def refusal(op: Operation | Block, cause: str) -> ModelError:
    """The error for an op that stands in the way of generation."""
    remedy = "export it with plain causal attention, or step it with `run`"
    message = f"{cause}, so the model cannot generate; {remedy}"
    return IrError(message, op) if isinstance(op, Operation) else ModelError(message)


class TermEmitter:
    """An emitter of terms as tensors that broadcast to a grid, on whose axes `index` counts.

    `symbols` has the values of the other symbols.
    """

    def __init__(self, emit: Emitter, index: Subscripts, symbols: Mapping[str, SSAValue]):
        self._emit, self._index, self._symbols = emit, index, symbols
        self.shape = tuple(upper(at) + 1 for at in index)
        self._known: dict[tuple[Term, DType], Expr] = {}

    def __call__(self, term: Term, dtype: DType) -> Expr:
        if (term, dtype) not in self._known:
            self._known[term, dtype] = self._term(term, dtype).cast(dtype)
        return self._known[term, dtype]

    def whole(self, term: Term, dtype: DType) -> Expr:
        """The term at every index of the grid."""
        return self(term, dtype).broadcast(self.shape)

    def _term(self, term: Term, dtype: DType) -> Expr:
        match term:
            case ElementRef():
                return self._element(term)
            case Application(op, operands):
                pairs = zip(operands, op.operands, strict=True)
                values = [self(part, dtype_of(x)).value for part, x in pairs]
                shape = broadcast_shapes([shape_of(x) for x in values])
                return Expr(self._emit(with_operands(op, values, shape)), self._emit)
            case Choice(margin, then, otherwise):
                return self(then, dtype).where(self._size(margin) >= 0, self(otherwise, dtype))
            case Dim():
                return self._size(term)
            case _:
                return Expr(self._emit.constant(term, dtype), self._emit)

    def _element(self, element: ElementRef) -> Expr:
        value = Expr(element.value, self._emit)
        if is_open(element.value):
            raise refusal(element.value.owner, "its result depends on the whole of the past")
        names = symbol_names(element)
        index = tuple(at if symbol_names(at) & names else 0 for at in self._index)
        shape = tuple(upper(at) + 1 for at in index)
        if prod(shape) == value.size and ravel(index, shape) == ravel(element.index, value.shape):
            return value.reshape(*shape)
        return value.gather([self(at, INT64) for at in element.index], 0)

    def _size(self, size: Size) -> Expr:
        """The size in i32 if that holds it, as a kernel has twice the lanes then."""
        dtype = INT32 if max(upper(size), -lower(size)) < 1 << 30 else INT64
        if not isinstance(size, Dim):
            return self(size, dtype)
        summands = (
            reduce(Expr.__mul__, (self._atom(atom).cast(dtype) for atom in atoms)).scaled(factor)
            if atoms
            else self(factor, dtype)
            for atoms, factor in size.terms
        )
        return reduce(Expr.__add__, summands)

    def _atom(self, atom: Atom) -> Expr:
        if isinstance(atom, Symbol):
            return self._symbol(atom)
        assert isinstance(atom, Compound)
        a, b, *others = (self(x, INT64) for x in atom.operands)
        match atom.operator:
            case Operator.FLOORDIV:
                b = b.maximum(1)
                return (a - (b - 1).where(a < 0)) / b
            case Operator.MIN:
                return a.minimum(b)
            case Operator.MAX:
                return a.maximum(b)
            case Operator.PICK:
                return b.where(a.ne(0), others[0])

    def _symbol(self, symbol: Symbol) -> Expr:
        if symbol.name in self._symbols:
            return Expr(self._symbols[symbol.name], self._emit)
        axis = [symbol_names(at) for at in self._index].index({symbol.name})
        iota = self._emit(graph.IotaOp(self.shape[axis]))
        return Expr(iota, self._emit).along(axis, len(self.shape))


class ScoreEmitter(TermEmitter):
    """An emitter of the `scores` of `graph.cached_attention`, from the term of one score.

    What depends neither on the `product` nor on the key is left to `rows`, and becomes an extra.
    """

    def __init__(self, rows: TermEmitter, product: ElementRef, past: str):
        self._block = Block(arg_types=[tensor_type((), x) for x in (FLOAT32, INT32, INT32)])
        _, *positions = self._block.args
        symbols = dict(zip((KEY, past), positions, strict=True))
        super().__init__(emitter_at(InsertPoint.at_end(self._block)), (), symbols)
        self._rows, self._product = rows, product
        self.extras: list[SSAValue] = []

    def body(self, score: Term) -> Region:
        result, builder = self(score, FLOAT32).value, BodyBuilder()
        scalars: dict[SSAValue, SSAValue] = {
            x: builder.argument(dtype_of(x)) for x in self._block.args
        }
        for op in self._block.ops:
            if isinstance(op, graph.ConstantOp):
                scalars[op.result] = builder.constant(op.array, dtype_of(op.result))
            else:
                (scalars[op.results[0]],) = scalar_results(
                    builder, op, [scalars[x] for x in op.operands]
                )
        return builder.finish([scalars[result]])

    def _term(self, term: Term, dtype: DType) -> Expr:
        if term == self._product:
            return Expr(self._block.args[0], self._emit)
        if KEY in symbol_names(term) or isinstance(term, int | float):
            return super()._term(term, dtype)
        return self._extra(self._rows(term, dtype))

    def _element(self, element: ElementRef) -> Expr:
        cause = "the scores read its result at each key, and it follows no formula of the positions"
        raise refusal(element.value.owner, cause)

    def _symbol(self, symbol: Symbol) -> Expr:
        if symbol.name in self._symbols:
            return super()._symbol(symbol)
        return self._extra(self._rows._symbol(symbol))

    def _extra(self, value: Expr) -> Expr:
        # Only an extra that has the tokens' axis can differ between tokens.
        self.extras.append(value.reshape(*(1, 1, 1, *value.shape)[-3:]).value)
        argument = self._block.insert_arg(tensor_type((), value.dtype), len(self._block.args))
        return Expr(argument, self._emit)
