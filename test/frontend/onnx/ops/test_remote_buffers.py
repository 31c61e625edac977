"""PopART's hand-written loads and stores."""

import numpy as np
import pytest
from helpers.onnx_models import f32, i64, op
from helpers.popart_models import graphcore, popart_model
from helpers.training import ops_of, parsed
from xdsl.dialects import func

import abele
from abele import ops
from abele.dialects import graph
from abele.passes.analysis import AliasAnalysis

FLOAT = 11


def uniform(*shape, seed=0):
    return f32(np.random.default_rng([seed, *shape]).uniform(-4, 4, shape))


def store(inputs, buffer=0, **attributes):
    node = graphcore("RemoteStore", inputs, bufferid=buffer, **attributes)
    del node.output[:]
    return node


def load(inputs, output="y", buffer=0, **attributes):
    return graphcore("RemoteLoad", inputs, output, bufferid=buffer, **attributes)


def load_over(inputs, output="y", buffer=0, **attributes):
    return graphcore("RemoteLoadInplace", inputs, output, bufferid=buffer, **attributes)


def opened(nodes, outputs="y", inputs=None, options=None, **initializers):
    model = popart_model(nodes, inputs or {}, outputs, **initializers)
    options = {"merge_exchange": False, "check_writes": True} | (options or {})
    return abele.InferenceSession(model, abele.Options(**options))


def transfers(session):
    kinds = {"exchange.load": "load", "exchange.store": "store"}
    return [(kinds[item.op], item.phase) for item in session.schedule() if item.op in kinds]


def test_a_stored_tensor_is_loaded_over_a_new_one():
    a = uniform(3, 111, 111)
    init = graphcore("Init", "", "c", shape=a.shape, data_type=FLOAT, init_type=0)
    session = opened([store("a"), init, load_over("c")], a=a)
    np.testing.assert_array_equal(session.run(None, {})[0], a)
    assert transfers(session) == [("store", None), ("load", None)]


@pytest.mark.parametrize("priority", [1.0, -1.0])
def test_a_load_overwrites_a_variable_after_its_slices_are_read(priority):
    a, w, part = uniform(3, 4, 4), uniform(1, 4, 4), {"axes": [0], "sizes": [1], "noOverlap": 1}
    nodes = [graphcore("Init", "", "b0", shape=a.shape, data_type=FLOAT, init_type=0)]
    for n in range(3):
        nodes += [
            graphcore("DynamicSlice", f"a i{n}", f"s{n}", **part),
            op("Add", f"s{n} w", f"t{n}"),
            graphcore("DynamicUpdate", f"b{n} i{n} t{n}", f"b{n + 1}", **part),
        ]
    first, second = ({"__schedule_priority": sign * priority} for sign in (1, -1))
    nodes += [store("b3", **first), load_over("a", **second)]
    indices = {f"i{n}": np.array([n], np.uint32) for n in range(3)}
    session = opened(nodes, a=a, w=w, **indices)
    for expected in (a + w, a + w + w):
        np.testing.assert_array_equal(session.run(None, {})[0], expected)
        np.testing.assert_array_equal(session.weight("a"), expected)
    assert transfers(session) == [("store", None), ("load", None)]


def test_a_load_over_a_broadcast_has_storage_of_its_own():
    a, w = uniform(1, 1, 1), uniform(1, 4, 4)
    nodes = [
        op("Expand", "a shape", "wide"),
        op("Mul", "wide w", "b"),
        store("b", __execution_phase=0),
        load_over("wide", __execution_phase=2),
    ]
    session = opened(nodes, options={"phases": 3}, a=a, w=w, shape=i64([3, 4, 4]))
    for _ in range(2):
        np.testing.assert_array_equal(session.run(None, {})[0], np.broadcast_to(a * w, (3, 4, 4)))
    # The product is folded into a constant, so it draws the store into no later phase.
    assert transfers(session) == [("store", 0), ("load", 2)]


def test_a_load_out_of_place_leaves_its_operand_alone_and_finds_zeros():
    a = uniform(3, 89, 97)
    session = opened([load("a"), op("Identity", "a", "after")], "y after", a=a)
    y, after = session.run(None, {})
    np.testing.assert_array_equal(y, np.zeros_like(a))
    np.testing.assert_array_equal(after, a)
    np.testing.assert_array_equal(session.weight("a"), a)
    assert transfers(session) == [("load", None)]


def test_two_loads_in_place_become_one_function_and_two_calls():
    a, b, x = (uniform(3, 111, 111, seed=seed) for seed in range(3))
    nodes = [store("x"), load_over("a", "c"), load_over("b", "d")]
    session = opened(nodes, "c d", {"x": x}, {"outline_threshold": -1}, a=a, b=b)
    assert [item.op for item in session.schedule()].count("func.call") == 2
    text = session.ir("graph-outline")
    assert (text.count("func.func private"), text.count("exchange.load")) == (1, 1)
    # Outlining works on values, so a call's result replaces all of its variable, which none reads.
    module = parsed(text)
    written = [(assign.value.owner, assign.symbol) for assign in ops_of(module, graph.AssignOp)]
    assert written == list(zip(ops_of(module, func.CallOp), "ab", strict=True))
    assert not ops_of(module, graph.ReadOp)
    for result in (*session.run(None, {"x": x}), session.weight("a"), session.weight("b")):
        np.testing.assert_array_equal(result, x)


def test_a_call_of_a_load_in_place_aliases_all_of_its_operand_and_only_writes_it():
    x, builder = uniform(3, 111, 111), abele.Builder()
    buffer = builder.remote_buffer("rows", x.shape)
    buffer.store(builder.input("x", x.shape))

    def overwrite(tensor):
        return buffer.load_into(tensor)

    for name, output in ("ac", "bd"):
        builder.output(output, ops.call(overwrite, builder.variable(name, -x)))
    aliases = AliasAnalysis(module := builder.trace.module())
    calls = ops_of(module, func.CallOp)
    assert len(calls) == 2
    assert calls[0].callee == calls[1].callee
    for call in calls:
        (operand,), (result,) = (map(aliases.place, xs) for xs in (call.arguments, call.results))
        assert result.covers(operand)
        assert operand.covers(result)
        (access,) = (a for a in aliases.accesses_and_uses(call) if a.place.overlaps(operand))
        assert access.writes
        assert access.place.covers(operand)
    session = abele.InferenceSession(builder, abele.Options(check_writes=True))
    for result in (*session.run(None, {"x": x}), session.weight("a"), session.weight("b")):
        np.testing.assert_array_equal(result, x)


def test_every_name_of_an_overwritten_tensor_sees_the_write_but_a_copy_does_not():
    a, x = uniform(5, 20), uniform(5, 20, seed=1)
    nodes = [
        op("Identity", "a", "copy"),
        op("Neg", "a", "before", __schedule_priority=-1.0),
        load_over("a", "zeros", buffer=1),
        store("x"),
        load_over("zeros"),
        op("Neg", "a", "after", __schedule_priority=1.0),
    ]
    session = opened(nodes, "copy before after zeros", {"x": x}, a=a)
    np.testing.assert_array_equal(session.run(None, {"x": x}), [a, -a, -x, x])
    np.testing.assert_array_equal(session.weight("a"), x)


def test_a_buffer_keeps_its_row_for_the_next_run_and_checks_a_fed_row():
    x, inputs = uniform(4), {"x": uniform(4), "row": np.array([0], np.uint32)}
    session = opened([load("x row"), store("x")], inputs=inputs)
    np.testing.assert_array_equal([session.run(None, inputs)[0] for _ in range(2)], [0 * x, x])
    with pytest.raises(abele.InputError, match="index 1 is out of range"):
        session.run(None, inputs | {"row": np.array([1], np.uint32)})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([graphcore("RemoteLoad", "a")], "the attribute 'bufferid' is missing"),
        ([load("a", buffer=-1)], "bufferid must not be negative"),
        ([load("a one")], "row 1 is out of range: buffer 0 has one row"),
        ([load("a a")], "its row must be one integer"),
        ([store("one"), load("a")], "buffer 0 holds tensor<1xi64>, got tensor<4xf32>"),
        ([op("Det", "a", "b", domain="x"), store("b"), load("a")], "Det"),
    ],
)
def test_a_bad_transfer_is_refused(nodes, message):
    with pytest.raises(abele.Error, match=message):
        opened(nodes, a=uniform(4), one=i64([1]))
