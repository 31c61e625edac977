"""Kernels that take positions from data, and check each one."""

from collections.abc import Generator
from contextlib import contextmanager

from ....dialects import tile
from ....dialects.graph import Combiner
from ....support.dims import Size
from ..source import SCALAR, Address, Cursor, KernelOperand, KernelWriter, Lanes, Launch
from .call import CodeletCall, narrowed
from .elementwise import as_bits
from .scalars import combine


def load_index(k: KernelWriter, name: str, load: str, limit: str) -> None:
    """Writes code that defines a checked index, which counts from the end if it is negative."""
    k.write(f"""
        given = scalar({load})
        {name} = given + {limit} if given < 0 else given
        if not within({name}, {limit}):
            fail(errors, given, {limit})
            return
    """)


@contextmanager
def _indexed(
    k: KernelWriter, call: CodeletCall, table: KernelOperand, elements: KernelOperand
) -> Generator[tuple[Cursor, list[str], Cursor, list[str], Lanes]]:
    """Writes the loops over the elements, with the checked lookup of their positions.

    It yields the table and its indices, the elements and theirs, and the lanes.
    """
    rank, indices = len(call.space), call.inputs[1:]
    in_table = k.operand("table", table, rank - 1)
    in_elements = k.operand("elements", elements, rank - 1)
    cursors = [k.operand(f"index{n}", index, rank - 1) for n, index in enumerate(indices)]

    def look_up(at: list[str]) -> list[str]:
        for n, (cursor, size) in enumerate(zip(cursors, table.shape[rank:], strict=True)):
            load_index(k, f"at{n}", cursor.load(at, SCALAR), k.argument(f"limit{n}", size))
        return [f"at{n}" for n in range(len(cursors))]

    *outer, inner = k.vertex_box(call.space, call.extents)
    last = f"i{rank - 1}"
    # Whole vectors move when the last axis walks the table and leaves the indices alone.
    moves_rows = table.layout.strides[rank - 1] and not any(i.layout.strides[-1] for i in indices)
    with k.loops(outer) as at:
        positions = look_up([*at, "0"]) if moves_rows else []
        width = narrowed(call.target.lanes, call.space[-1]) if moves_rows else 1
        with k.vector_loop(last, inner, width, call.granule) as lanes:
            positions = positions or look_up([*at, last])
            yield in_table, [*at, last, *positions], in_elements, [*at, last], lanes


def gather(_op: tile.GatherOp, call: CodeletCall) -> Launch:
    k, call = KernelWriter("gather"), call.with_an_axis()
    operands = as_bits(call.inputs[0]), as_bits(call.output)
    with _indexed(k, call, *operands) as (table, position, output, at, lanes):
        k.write(output.store(at, lanes, table.load(position, lanes)))
    return k.launch()


def gather_panels(op: tile.GatherPanelsOp, call: CodeletCall) -> Launch:
    k, depth = KernelWriter("gather_panels"), call.output.shape[-1]
    panels, indices = (
        k.operand("panels", as_bits(call.inputs[0]), 2),
        k.operand("index", call.inputs[1]),
    )
    out = k.operand("out", as_bits(call.output), len(call.space))
    k.declare(limit=op.columns.value.data, depth=depth)
    with k.loops(k.vertex_box(call.space, call.extents)) as at:
        load_index(k, "column", indices.load(at, SCALAR), "limit")
        with k.block("for j in range(depth)"):
            element = panels.load(["0", "(column >> 4)", "j", "(column & 15)"], SCALAR)
            k.write(out.store([*at, "j"], SCALAR, element))
    return k.launch()


def scatter(op: tile.ScatterOp, call: CodeletCall) -> Launch:
    k, call, combiner = KernelWriter("scatter"), call.with_an_axis(), op.combiner.data
    operands = call.output, call.inputs[0]
    if combiner == Combiner.REPLACE:
        operands = as_bits(call.output), as_bits(call.inputs[0])
    with _indexed(k, call, *operands) as (table, position, updates, at, lanes):
        value = updates.load(at, lanes)
        if combiner != Combiner.REPLACE:
            value = f"{combine(combiner, table.dtype)}({table.load(position, lanes)}, {value})"
        k.write(table.store(position, lanes, value))
    return k.launch()


def check(address: Address, low: Size, high: Size) -> Launch:
    k = KernelWriter("check")
    k.declare(address=address, low=low, high=high)
    k.write("if not low <= peek(address) <= high:\n    fail(errors, peek(address), 0)")
    return k.launch()
