"""The kernel for greedy non-maximum suppression."""

from ....dialects import tile
from ....support.dtypes import BOOL, FLOAT32
from ..source import SCALAR, KernelWriter, Launch
from .call import CodeletCall


def suppress(_op: tile.SuppressOp, call: CodeletCall) -> Launch:
    """Each box that is kept strikes out the later ones that it overlaps."""
    k, call = KernelWriter("suppress"), call.with_an_axis()
    boxes, candidates, most, overlap = (k.operand(f"in{n}", x) for n, x in enumerate(call.inputs))
    output, length = k.operand("out", call.output), k.argument("length", call.output.shape[-1])
    zero = SCALAR.splat(FLOAT32, 0)
    with k.loops(k.vertex_box(call.space, call.extents)) as at:

        def box(name: str, j: str) -> str:
            ends = ", ".join(boxes.load([*at, j, str(n)], SCALAR) for n in range(4))
            area = f"mulf(subf({name}2, {name}0), subf({name}3, {name}1))"
            return f"{name}0, {name}1, {name}2, {name}3 = {ends}; {name}_area = {area}"

        def is_kept(j: str) -> str:
            return f"scalar({output.load([*at, j], SCALAR)})"

        def mark(j: str, flag: int) -> str:
            return output.store([*at, j], SCALAR, SCALAR.splat(BOOL, flag))

        k.write(f"""
            count = least(scalar({candidates.load(at, SCALAR)}), {length})
            left, limit = scalar({most.load(at, SCALAR)}), {overlap.load(at, SCALAR)}
            for j in range({length}):
                {mark("j", 0)}
            for j in range(count):
                {mark("j", 1)}
            for j in range(count):
                if left <= 0:
                    {mark("j", 0)}
                elif {is_kept("j")}:
                    left -= 1
                    {box("a", "j")}
                    for other in range(j + 1, count):
                        if {is_kept("other")}:
                            {box("b", "other")}
                            height = maximumf(subf(minimumf(a2, b2), maximumf(a0, b0)), {zero})
                            width = maximumf(subf(minimumf(a3, b3), maximumf(a1, b1)), {zero})
                            shared = mulf(height, width)
                            ratio = divf(shared, subf(addf(a_area, b_area), shared))
                            if scalar(andi(cmpf("ogt", ratio, limit), cmpf("ogt", shared, {zero}))):
                                {mark("other", 0)}
        """)
    return k.launch()
