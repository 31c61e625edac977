"""Kernels that pass over each row several times while it is in the cache."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, contextmanager

from ....dialects import tile
from ....dialects.graph import Combiner
from ....support.dims import Size, upper
from ....support.dtypes import DType, widened
from ..source import SCALAR, KernelWriter, Lanes, Launch
from .call import CodeletCall
from .scalars import combine, identity, number, write_epilogue


class RowLoops:
    """The writer of vector loops along one row, whose index is `j`."""

    def __init__(self, k: KernelWriter, length: Size, dtype: DType):
        self._k, self._length, self._dtype = k, length, widened(dtype)
        self.length = k.argument("length", length)
        # The lanes that sum a row decide the rounding, so the CPU has no say in them.
        self.width = 32 if upper(length) >= 256 else 16 if upper(length) >= 16 else 8

    def walk(self, width: int = 32) -> AbstractContextManager[Lanes]:
        bounds = f"0, {self.length}"
        return self._k.vector_loop("j", bounds, min(width, self.width), self._length)

    @contextmanager
    def combine(
        self, name: str, combiner: Combiner, outer: Sequence[str] = ()
    ) -> Generator[tuple[list[str], Lanes]]:
        """Reduces the vector `term`, which the caller defines in the loop, to the scalar `name`.

        The reduction also runs over the `outer` loops.
        """
        k, operation = self._k, combine(combiner, self._dtype)
        neutral = identity(combiner, self._dtype, Lanes(self.width))
        k.write(f"{name}_lanes = {neutral}")
        with k.loops(outer, "r") as indices, self.walk() as lanes:
            yield [*indices, "j"], lanes
            term = "term" if lanes.count.isdigit() else f"pad(term, {lanes.count}, {neutral})"
            k.write(f"{name}_lanes = {operation}({name}_lanes, {term})")
        k.write(f'{name} = fold("{operation}", {name}_lanes)')

    def log_sum_exp(self, shifted: str) -> str:
        """Source for `log(sum(exp(shifted)))`, over a row whose largest element is 0.

        The 1 that this element adds is left to `log1p`, since it would swamp tiny other terms.
        """
        zero, one = (Lanes(self.width).splat(self._dtype, value) for value in (0, 1))
        with self.combine("ties", Combiner.SUM):
            self._k.write(f'term = select(cmpf("oeq", {shifted}, {zero}), {one}, {zero})')
        with self.combine("rest", Combiner.SUM):
            self._k.write(f'x = {shifted}\nterm = select(cmpf("oeq", x, {zero}), x, exp(x))')
        return f"log1p(addf(rest, subf(ties, {SCALAR.splat(self._dtype, 1)})))"


def softmax(op: tile.SoftmaxOp, call: CodeletCall) -> Launch:
    k, call = KernelWriter("softmax"), call.with_an_axis()
    inner, dtype = len(call.space), widened(call.output.dtype)
    input, output = k.operand("source", call.inputs[0], inner), k.operand("out", call.output, inner)
    row = RowLoops(k, op.row_length, dtype)
    whole = Lanes(row.width)
    # The output can hold the exponentials in between, unless it would round them.
    keeps_exponentials = call.output.dtype == dtype
    with k.loops(k.vertex_box(call.space, call.extents)) as at:
        here = [*at, "j"]
        with row.combine("largest", Combiner.MAX) as (_, lanes):
            k.write(f"term = {input.load(here, lanes)}")
        k.write(f"shift = {whole.splat(dtype, 'largest')}")
        shifted = f"subf({input.load(here, lanes)}, shift)"
        if op.log:
            scale, result = row.log_sum_exp(shifted), f"subf({shifted}, scale)"
        else:
            with row.combine("total", Combiner.SUM):
                k.write(f"term = exp({shifted})")
                if keeps_exponentials:
                    k.write(output.store(here, lanes, "term"))
            exponential = output.load(here, lanes) if keeps_exponentials else f"exp({shifted})"
            scale, result = f"divf({SCALAR.splat(dtype, 1)}, total)", f"mulf({exponential}, scale)"
        k.write(f"scale = {whole.splat(dtype, scale)}")
        with row.walk():
            k.write(f"y = {result}")
            if op.safe:
                k.write(f'y = select(cmpf("oeq", y, y), y, {whole.splat(dtype, 0)})')
            k.write(output.store(here, lanes, "y"))
    return k.launch()


def cross_entropy(op: tile.CrossEntropyOp, call: CodeletCall) -> Launch:
    k, call = KernelWriter("cross_entropy"), call.with_an_axis()
    dtype = call.output.dtype
    logits = k.operand("logits", call.inputs[0], len(call.space))
    labels, output = k.operand("labels", call.inputs[1]), k.operand("out", call.output)
    row = RowLoops(k, op.row_length, dtype)
    with k.loops(k.vertex_box(call.space, call.extents)) as at:
        places = [[*at, str(n)] for n in range(3)] if op.statistics else [at]
        k.write(f"label = scalar({labels.load(at, SCALAR)})")
        if op.ignore is not None:
            with k.block(f"if label == {k.argument('ignored', op.ignore.value.data)}"):
                for place in places:
                    k.write(output.store(place, SCALAR, SCALAR.splat(dtype, 0)))
                k.write("continue")
        with k.block(f"if not within(label, {row.length})"):
            k.write(f"fail(errors, label, {row.length})\nreturn")
        with row.combine("largest", Combiner.MAX) as (_, lanes):
            k.write(f"term = {logits.load([*at, 'j'], lanes)}")
        shifted = f"subf({logits.load([*at, 'j'], lanes)}, {lanes.splat(dtype, 'largest')})"
        k.write(f"log_total = {row.log_sum_exp(shifted)}")
        k.write(f"picked = subf({logits.load([*at, 'label'], SCALAR)}, largest)")
        results = "subf(log_total, picked)", "largest", "log_total"
        for place, result in zip(places, results, strict=False):
            k.write(output.store(place, SCALAR, result))
    return k.launch()


def normalize(op: tile.NormalizeOp, call: CodeletCall) -> Launch:
    k, call = KernelWriter("normalize"), call.with_an_axis()
    inner, dtype = len(call.space), widened(call.inputs[0].dtype)
    input = k.operand("source", call.inputs[0], inner)
    cursors = k.finishing_operands([call.output, *call.inputs[1:]], inner)
    row = RowLoops(k, op.row_length, dtype)
    divisor = SCALAR.splat(dtype, row.length)

    def deviation(at: Sequence[str], lanes: Lanes) -> str:
        element = input.load([*at, "j"], lanes)
        return f"subf({element}, {lanes.splat(dtype, 'mean')})" if op.centered else element

    with k.loops(k.vertex_box(call.space, call.extents)) as at:
        if op.centered:
            with row.combine("total", Combiner.SUM) as (_, lanes):
                k.write(f"term = {input.load([*at, 'j'], lanes)}")
            k.write(f"mean = divf(total, {divisor})")
        with row.combine("squares", Combiner.SUM) as (_, lanes):
            k.write(f"x = {deviation(at, lanes)}\nterm = mulf(x, x)")
        epsilon = SCALAR.splat(dtype, number(op.epsilon.value.data))
        k.write(f"spread = sqrt(addf(divf(squares, {divisor}), {epsilon}))")
        k.write(f"scale = divf({SCALAR.splat(dtype, 1)}, spread)")
        with row.walk(call.target.lanes) as lanes:
            value = f"mulf({deviation(at, lanes)}, {lanes.splat(dtype, 'scale')})"
            write_epilogue(k, op.body, value, cursors, [*at, "j"], lanes)
    return k.launch()
