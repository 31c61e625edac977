"""The transforms of Winograd's method, on squares of vectors that stay in registers."""

from typing import Any

from ....dialects.graph import PANEL_WIDTH
from ....dialects.graph.winograd import transforms
from .memory import load, peek, store
from .vectors import WORD, Vector, intrinsic, pointer, word

_VECTOR = f"{PANEL_WIDTH}xf32"


def _times(matrix: list[list[float]], vectors: list[Vector]) -> list[Vector]:
    def dot(row: list[float]) -> Vector:
        # A factor of 1 comes first, where it costs nothing.
        terms = sorted(zip(row, vectors, strict=True), key=lambda term: term[0] != 1)
        (factor, total), *rest = (term for term in terms if term[0])
        total = total if factor == 1 else total * factor
        for factor, vector in rest:
            total = vector.multiply_add(factor, total)
        return total

    return [*map(dot, matrix)]


@intrinsic()
def transform_square(
    builder: Any,
    name: str,
    tile: int,
    table: Any,
    offset: Any,
    count: Any,
    target: Any,
    step: Any,
) -> None:
    """Stores `M X M'` row by row, with vectors `step` apart. `M` is a name such as "result.T".

    `table` has a line of 8 addresses for each row of `X`, whose vectors of `count` elements lie
    `offset` past them.
    """
    matrix = getattr(transforms(tile), name.removesuffix(".T"))
    matrix = (matrix.T if name.endswith(".T") else matrix).tolist()
    sides = range(len(matrix[0]))

    def element(row: int, column: int) -> Vector:
        address = peek(builder, pointer(builder, table, 64 * row + 8 * column))
        return load(builder, _VECTOR, pointer(builder, address, offset), 4, count)

    columns = [_times(matrix, [element(row, column) for row in sides]) for column in sides]
    for row, vectors in enumerate(zip(*columns, strict=True)):
        for column, vector in enumerate(_times(matrix, list(vectors)), row * len(matrix)):
            address = pointer(builder, target, builder.mul(word(step), WORD(column)))
            store(builder, _VECTOR, address, 4, PANEL_WIDTH, vector)
