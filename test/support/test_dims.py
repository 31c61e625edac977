"""Size expressions, against brute force on small ranges."""

import itertools
import operator
import pickle
import random
import subprocess
import sys

import pytest

from abele.support import dims
from abele.support.dims import Span, Undecided

RANGES = {"a": (0, 6), "b": (1, 5), "c": (3, 9)}
POINTS = [
    dict(zip(RANGES, point, strict=True))
    for point in itertools.product(*(range(low, high + 1) for low, high in RANGES.values()))
]
A, B, C = (dims.symbol(name, *ends) for name, ends in RANGES.items())
OPERATIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    dims.least,
    dims.greatest,
    lambda x, y: x // dims.greatest(y, 1),
    lambda x, _: x // 2,
    lambda x, _: -(-x // 3),
    lambda x, _: x % 4,
    lambda x, _: x // -2,
    lambda x, y: dims.pick(dims.at_most(x, y), 2 * y, 6),
]


def drawn(rng, depth):
    """A random expression, and its value at each point by integer arithmetic."""
    if not depth or rng.random() < 0.15:
        if rng.random() < 0.3:
            return (number := rng.randint(-3, 8)), [number] * len(POINTS)
        name = rng.choice(list(RANGES))
        return dims.symbol(name, *RANGES[name]), [point[name] for point in POINTS]
    operation, (x, xs), (y, ys) = (
        rng.choice(OPERATIONS),
        drawn(rng, depth - 1),
        drawn(rng, depth - 1),
    )
    return operation(x, y), list(map(operation, xs, ys))


def test_values_bounds_and_proofs_agree_with_brute_force():
    rng, proved, true = random.Random(0), 0, 0
    for _ in range(250):
        (x, xs), (y, ys), (size, sizes) = drawn(rng, 3), drawn(rng, 2), drawn(rng, 1)
        for n in rng.sample(range(len(POINTS)), 8):
            assert dims.evaluate(x, POINTS[n]) == xs[n]
        assert dims.lower(x) <= min(xs) <= max(xs) <= dims.upper(x)
        assert all(value % (dims.multiple_of(x) or 1) == 0 for value in xs)
        holds = list(map(operator.le, xs, ys))
        assert all(holds) or not dims.surely(x, y)
        if dims.surely_unless_empty(x, y, [size]):
            assert all(h or n <= 0 for h, n in zip(holds, sizes, strict=True))
        proved, true = proved + dims.surely(x, y), true + all(holds)
    assert proved >= 0.9 * true > 0


def test_spellings_of_one_size_are_equal():
    h = dims.symbol("h", 32, 512)
    halved = h
    for _ in range(5):
        halved = (halved + 2 - 3) // 2 + 1
    assert halved == -(-h // 32)
    assert str(halved) == "(h + 31) floordiv 32"
    assert (A + B) * C * 12 // (3 * C) == 4 * B + 4 * A
    assert dims.least(A, C) == dims.least(C, A)
    assert (dims.lower(h % 8), dims.upper(h % 8)) == (0, 7)


def test_the_last_part_of_an_axis_is_bounded_tightly():
    assert dims.upper((A - dims.least(A, 5)) * 2 * C * C) == 2 * 9 * 9
    assert dims.upper((dims.least(C, 8) - dims.least(C, 6)) * A * B) == 2 * 6 * 5


def test_quotients_of_one_size_bound_each_other():
    n, rng = dims.symbol("n", 0, 40), random.Random(0)
    for _ in range(300):
        b, k, c, d, shift = (
            rng.randint(*ends) for ends in [(2, 4), (1, 3), (0, 5), (0, 9), (-2, 2)]
        )
        gap = C * (k * ((n + d) // (k * b)) - (n + c) // b + shift)
        values = [k * ((m + d) // (k * b)) - (m + c) // b + shift for m in range(41)]
        assert dims.surely(0, gap) == (min(values) >= 0)
        assert dims.surely(gap, 0) == (max(values) <= 0)


def test_a_product_with_elements_has_no_empty_factor():
    other = dims.symbol("d", 0, 100)
    assert all(dims.surely_unless_empty(1, factor, [A * other]) for factor in (A, other))
    assert not dims.surely_unless_empty(1, A, [A + other])


def test_a_question_is_answered_for_the_whole_range_or_not_at_all():
    assert A < 7
    assert not C < 3
    assert not dims.decide(C, 1)
    for question in (lambda: A < 6, lambda: dims.decide(A, B), lambda: range(A), lambda: A * 0.5):
        with pytest.raises(Undecided):
            question()
    with pytest.raises(Undecided, match="needs b as a number"):
        float(B)


def test_an_empty_span_lies_anywhere():
    assert Span(3, dims.greatest(A - 3, 0)).lies_within(0, A)
    assert Span(0, (A + 1) // 2, 2).reversed.lies_within(0, A)
    assert not Span(3, dims.greatest(A - 2, 0)).lies_within(0, A)
    assert Span.of(range(4, 20, 2)).select(Span(1, 3, 2)).positions == range(4, 20, 2)[1:6:2]


def test_a_size_is_the_same_in_another_process():
    size = dims.least(A * C, B + 2) - (C + A) // 2
    assert pickle.loads(pickle.dumps(size)) is size
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer) + 1)"
    run = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(size), capture_output=True
    )
    assert run.stdout.decode().strip() == str(size + 1)


def test_shapes_are_solved_exactly_where_some_values_give_them():
    declared = {"mask": (B, A + 2 * C), "ids": (B, C), "rows": (B * C // 2, 3)}
    solver = dims.ShapeSolver(declared)
    possible = {tuple(dims.shapes_at(declared, point).values()): point for point in POINTS}
    for b, total, other, c, rows in itertools.product(
        (0, 1, 5, 6), (5, 6, 17, 24, 25), (1, 5), (2, 3, 9), (1, 4, 7, 22)
    ):
        shapes = {"mask": (b, total), "ids": (other, c), "rows": (rows, 3)}
        solution = solver.solve(shapes | {"unused": (1,)})
        assert (solution and solution.sizes) == possible.get(tuple(shapes.values()))
        assert solution or solver.mismatch(shapes)[0] in declared
    assert solver.solve({"mask": (1, 6), "ids": (1, 3), "rows": (1, 3)}).sizes["a"] == 0
    assert solver.solve({"mask": (1, 6), "ids": (1, 3), "rows": (1, 3, 1)}) is None
    assert solver.solve({"mask": (1, 6), "ids": (1,), "rows": (1, 3)}) is None
    assert solver.solve({"mask": (1, 6), "ids": (1, 3)}) is None


@pytest.mark.parametrize("size", [A + B, C // 2, C * C])
def test_an_axis_that_does_not_determine_its_symbols_is_refused(size):
    with pytest.raises(Undecided):
        dims.ShapeSolver({"x": (size,)})
