"""The rungs of sizes, and the restarts from them, without a compiler."""

from itertools import product

import numpy as np
import pytest

import abele
from abele.protocol.feeds import KnownInput, shapes_key
from abele.protocol.request import CompileRequest
from abele.protocol.restarts import Obstacle, Question
from abele.protocol.signature import Signature, TensorInfo
from abele.session.ladder import Ladder
from abele.support.dims import ShapeSolver, Undecided, decide, least, substitute, symbol

FLOAT, INTEGER = np.dtype(np.float32), np.dtype(np.int64)
TEXT = {"ids": (INTEGER, ("batch", "seq")), "mask": (INTEGER, ("batch", "seq"))}
IMAGE = {"x": (FLOAT, ("n", 3, "h", "w"))}


def rung(inputs, shapes, bounds=None, cover=None, is_tight=False, trains=False):
    infos = tuple(TensorInfo(name, *declared) for name, declared in inputs.items())
    ladder = Ladder(Signature(infos, ()), bounds or {})
    found, sizes = ladder.rung(shapes, cover or {}, is_tight, trains)
    assert ShapeSolver(found).solve(shapes).sizes == sizes
    return found


def text(batch, length, **settings):
    return shapes_key(rung(TEXT, dict.fromkeys(TEXT, (batch, length)), **settings)).split(" m")[0]


@pytest.mark.parametrize(
    ("sizes", "settings", "expected"),
    [
        ((1, 0), {}, "ids[1, 0:512]"),
        ((1, 512), {}, "ids[1, 0:512]"),
        ((1, 513), {}, "ids[0:8, 0:2048]"),
        ((0, 5), {}, "ids[0:8, 0:2048]"),
        ((9, 5), {}, "ids[0:32, 0:512]"),
        ((33, 2049), {}, "ids[0:128, 0:8192]"),
        ((1, 5), {"trains": True}, "ids[0:8, 0:512]"),
        ((9, 5), {"trains": True}, "ids[0:16, 0:512]"),
        ((3, 33), {"is_tight": True}, "ids[0:4, 0:64]"),
        ((1, 5), {"is_tight": True, "cover": {"ids": (16, 40)}}, "ids[0:16, 0:64]"),
        ((1, 5), {"bounds": {"batch": (1, 6), "seq": (2, 100)}}, "ids[1:6, 2:100]"),
        ((1, 5), {"bounds": {"seq": (5, 5)}}, "ids[1, 5]"),
        (
            (2, 70),
            {"bounds": {"batch": (1, 6), "seq": (2, 100)}, "is_tight": True},
            "ids[1:2, 2:100]",
        ),
        ((2, 7), {"bounds": {"batch": (1, 6)}, "is_tight": True, "trains": True}, "ids[1:6, 0:32]"),
    ],
)
def test_the_rungs_of_text(sizes, settings, expected):
    assert text(*sizes, **settings) == expected


@pytest.mark.parametrize("low", [1, 20, 100, 200, 300, 512, 700, 1500])
def test_a_twofold_range_has_at_most_two_rungs(low):
    sizes = [low, low + 1, 3 * low // 2, 2 * low]
    for rows in (1, 2, 4):
        assert len({text(*each) for each in product((rows, 2 * rows), sizes)}) <= 2
        images = ({"x": (rows, 3, *sides)} for sides in product(sizes, sizes))
        assert len({shapes_key(rung(IMAGE, shapes)) for shapes in images}) <= 2


@pytest.mark.parametrize("total", ["past + seq", "past + 1", "total", None])
@pytest.mark.parametrize("prompt", [1, 7])
def test_a_decoder_stays_on_the_rung_of_its_second_token(total, prompt):
    inputs = {
        "ids": (INTEGER, ("batch", "seq")),
        "mask": (INTEGER, ("batch", total)),
        "keys": (FLOAT, ("batch", 3, "past", 8)),
    }

    def step(past, new):
        return rung(inputs, {"ids": (1, new), "mask": (1, past + new), "keys": (1, 3, past, 8)})

    step(0, prompt)
    second = step(prompt, 1)
    assert all(step(past, 1) == second for past in range(prompt, 1000, 37))


@pytest.mark.parametrize("is_tight", [False, True])
@pytest.mark.parametrize(
    "axes", [("batch", "a", "b"), ("a", "b", "a + b"), ("a", "a", "b"), (None, "a", None)]
)
def test_calls_that_are_alike_have_one_rung(axes, is_tight):
    infos = tuple(TensorInfo(f"x{n}", INTEGER, (axis, 2)) for n, axis in enumerate(axes))
    ladder, alike = Ladder(Signature(infos, ()), {}), 0
    calls = [
        {info.name: (size, 2) for info, size in zip(infos, sizes, strict=True)}
        for sizes in product((0, 1, 5, 6, 11, 33), repeat=3)
    ]
    rungs = [ladder.rung(call, {}, is_tight, False) for call in calls]
    for shapes, sizes in rungs:
        solver = ShapeSolver(shapes)
        for call, (other, _) in zip(calls, rungs, strict=True):
            if (found := solver.solve(call)) and ladder.are_alike(sizes, found.sizes, ()):
                assert other == shapes
                alike += found.sizes != sizes
    assert alike or None in axes


def test_axes_share_a_symbol_if_they_have_one_name_and_one_size():
    inputs = {"a": (FLOAT, ("n", None)), "b": (FLOAT, ("n", None)), "c": (FLOAT, None)}
    same, other = (rung(inputs, {"a": (2, 5), "b": (rows, 5), "c": (4,)}) for rows in (2, 3))
    assert same["a"][0] == same["b"][0]
    assert len({*other["a"], *other["b"], *other["c"]}) == 5


def test_an_input_that_is_compiled_in_fixes_its_dimensions():
    inputs = {"a": (FLOAT, ("n", "m")), "b": (INTEGER, ("n",))}
    shapes = rung(inputs, {"a": (2, 5), "b": (known := KnownInput.of((2,), [3, 4]))})
    assert shapes["a"] == (2, symbol("m", 0, 512))
    assert shapes["b"] is known


A, B = symbol("a", 0, 40), symbol("b", 0, 40)


def programs(question):
    """The shapes past the question for each pair of sizes, as a driver would come to them."""
    found = {}
    for a, b in product(range(41), repeat=2):
        request = CompileRequest({"x": (A, B)}, sizes={"a": a, "b": b})
        while True:
            left, relation, right = question.under(
                dict(zip("ab", request.shapes["x"], strict=True))
            )
            try:
                {"==": decide, "<=": lambda x, y: x <= y}.get(relation, lambda x, _: int(x))(
                    left, right
                )
                break
            except Undecided:
                request = request.past(Obstacle("", Question(left, relation, right)))
        assert tuple(substitute(size, request.sizes) for size in request.shapes["x"]) == (a, b)
        assert ShapeSolver(request.shapes).solve({"x": (a, b)})
        found[a, b] = request.shapes["x"]
    return found


@pytest.mark.parametrize(
    ("question", "count"),
    [
        (Question(3, "<=", A), 2),
        (Question(2, "<=", (A + 3) // 4), 2),
        (Question(A, "==", 1), 3),
        (Question(least(A, 20), "==", A), 2),
        (Question(A * B, "==", 0), 3),
        (Question(A % 2, "==", 0), 2),
        (Question(least(A, 4), "value", 0), 5),
        (Question(B, "value", 0), 41),
    ],
)
def test_a_question_makes_no_more_programs_than_it_must(question, count):
    assert len(set(programs(question).values())) == count


def test_sizes_are_equated_only_where_they_are_equal():
    found = programs(Question(A + 1, "==", B))
    assert {found[n, n + 1] for n in range(40)} == {(A, A + 1)}
    assert {found[n, 1][1] for n in range(1, 41)} == {1}


def test_multiples_of_a_stride_share_a_program():
    found = programs(Question(A // 8 * 8, "==", A))
    assert len({found[n, 3] for n in range(0, 41, 8)}) == 1


def test_any_other_failure_leads_to_twofold_ranges_and_then_to_exact_shapes():
    request = CompileRequest({"x": (A, B)}, sizes={"a": 5, "b": 0})
    obstacle = Obstacle.of(TypeError("no number"), "some-pass")
    assert obstacle.reason == "some-pass: TypeError: no number"
    assert (request := request.past(obstacle)).shapes == {"x": (symbol("a", 5, 8), 0)}
    assert (request := request.past(obstacle)).shapes == {"x": (5, 0)}
    assert request.restarts[-1].change == "fixed at 5"


def test_a_question_is_found_among_an_errors_causes():
    (error := abele.ModelError("no proof")).__cause__ = Undecided(A, "<=", 3)
    assert Obstacle.of(error) == ("no proof: it needs to know whether a <= 3", (A, "<=", 3), False)


def test_a_formula_takes_0_for_the_dimension_of_an_input_that_is_left_out():
    ids = TensorInfo("ids", INTEGER, ("batch", "seq"))
    mask = TensorInfo("mask", INTEGER, ("batch", "past + seq"))
    signature = Signature((ids, mask), (), (TensorInfo("cache", FLOAT, ("batch", "past")),))
    found, _ = Ladder(signature, {}).rung({"ids": (2, 5), "mask": (2, 5)}, {}, False, False)
    assert found["mask"] == found["ids"] != (2, 5)
    assert Ladder(signature, {"batch": (1, 2), "seq": (0, 9)}).largest()["mask"] == (2, 9)
