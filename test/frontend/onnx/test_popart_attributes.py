"""PopART's attributes for recomputation and locations, and those that are ignored."""

import numpy as np
import onnx
import pytest
from helpers.onnx_models import graph_of, i64, imported, noise, op
from helpers.popart_models import graphcore, popart_model
from helpers.training import ops_of, step_module

import abele
from abele.dialects import graph
from abele.dialects.exchange.transfers import LoadOp, StoreOp
from abele.dialects.graph.marks import KEEP, RECOMPUTE, RECOMPUTED
from abele.dialects.names import label_of

INPUTS = {"x": noise(4, 4)}
AGAIN, CHECKPOINT = ({"__recompute_output_in_backward_pass": n} for n in (2, 1))


def located(*numbers):
    return {"__output_tensor_location": [*numbers, 0, 0]}


def chain(middle=None, **attributes):
    """Nodes `a` to `f` in a row, each with its attributes. `middle` takes the place of `c`."""
    steps = {"a": "MatMul x w", "b": "Tanh a", "c": "Identity b", "d": "Exp c", "e": "Sin d"}
    nodes = [
        op(*words.split(" ", 1), name, name=name, **attributes.get(name, {}))
        for name, words in (steps | {"f": "MatMul e v"}).items()
    ]
    nodes[2] = middle or nodes[2]
    nodes.append(graphcore("L1", "f", "loss"))
    return popart_model(nodes, INPUTS, "loss", w=noise(4, 4), v=noise(4, 3))


def recomputed(model, **options):
    module, _ = step_module(model, INPUTS, until="graph-recompute", **options)
    assert not any(item.attributes.keys() & {RECOMPUTE, KEEP} for item in module.walk())
    return "".join(sorted({label_of(x) for x in module.walk() if RECOMPUTED in x.attributes}))


ALL = dict.fromkeys("abcde", AGAIN)


@pytest.mark.parametrize(
    ("model", "options", "wanted"),
    [
        (chain(d=AGAIN), {}, "d"),
        (chain(d=AGAIN), {"recompute": False}, "d"),
        (chain(d=AGAIN), {"micro_batches": 2}, "d"),
        (chain(d=AGAIN), {"phases": 2}, "d"),
        (chain(c=AGAIN), {}, ""),
        (chain(**ALL), {}, "abde"),
        (chain(**ALL | {"c": CHECKPOINT}), {}, "de"),
        (chain(graphcore("CheckpointOutput", "b", "c"), **ALL), {}, "de"),
        (chain(**dict.fromkeys("abde", CHECKPOINT)), {"recompute": True}, ""),
        (chain(**dict.fromkeys("abde", CHECKPOINT)), {"recompute": True, "phases": 2}, ""),
    ],
)
def test_what_is_marked_is_computed_again_up_to_a_checkpoint(model, options, wanted):
    assert recomputed(model, **options) == wanted


def test_a_call_hands_its_mark_to_the_nodes_that_have_none():
    nodes = [op("Sin", "p", "q", name="q", **CHECKPOINT), op("Tanh", "q", "r", name="r")]
    call = graphcore("Call", "b", "c", callee=graph_of(nodes, "p", "r"), **AGAIN)
    assert recomputed(chain(call)) == "r"


def test_a_checkpoint_of_a_view_keeps_its_storage():
    nodes = [
        op("Exp", "x", "a", **AGAIN),
        op("Reshape", "a flat", "b", **AGAIN),
        graphcore("CheckpointOutput", "b"),
    ]
    module, _ = imported(popart_model(nodes, INPUTS, flat=i64([16])))
    (exp,) = ops_of(module, graph.ExpOp)
    assert exp.attributes.keys() & {RECOMPUTE, KEEP} == {KEEP}


def test_marks_cost_inference_no_fusion():
    plain, marked = (abele.InferenceSession(chain(**marks)) for marks in ({}, {"d": AGAIN}))
    assert [x.op for x in marked.schedule()] == [x.op for x in plain.schedule()]


@pytest.mark.parametrize(
    ("numbers", "location"),
    [
        ((0, 0, 0, 0), abele.Location()),
        ((1, 1, 2, 0), abele.Location(remote=True, load_tiles="io")),
        ((0, 0, 1, 1), abele.Location(remote=True, storage_tiles="io")),
    ],
)
def test_a_location_shows_in_the_ir(numbers, location):
    module, _ = imported(chain(d=located(*numbers)))
    assert [(label_of(x), at) for x in module.walk() if (at := graph.location_of(x))] == [
        ("d", location)
    ]


def test_a_stated_location_overrides_that_of_the_class():
    def stores(model):
        module, _ = step_module(model, INPUTS, activations=abele.Location(remote=True))
        return len(ops_of(module, StoreOp))

    assert stores(chain(d=located(0, 0, 0, 0))) == stores(chain()) - 1


def test_default_options_honour_both_attributes_and_train_alike(tmp_path):
    model = chain(b=located(1, 1, 0, 0), d=AGAIN)
    (text := tmp_path / "imported.mlir").write_text(str(imported(model)[0]))
    for source in (model, text):
        module, _ = step_module(source, INPUTS)
        assert [len(ops_of(module, kind)) for kind in (StoreOp, LoadOp)] == [1, 1]
        assert any(RECOMPUTED in item.attributes for item in module.walk())
    results = []
    for source in (model, chain()):
        with abele.TrainingSession(source, "loss", abele.SGD(0.5)) as trainer:
            losses = [trainer.step(INPUTS)["loss"] for _ in range(2)]
            results.append([*losses, *trainer.weight("w").flat, *trainer.weight("v").flat])
    np.testing.assert_allclose(*results, 1e-6, 1e-7)


def test_a_debugging_id_is_named_as_harmless():
    with pytest.warns(UserWarning, match="'__debug_info_id' of node 'a' .* changes no result"):
        abele.InferenceSession(chain(a={"__debug_info_id": 7}))


def test_each_ignored_attribute_is_named_once_with_its_nodes(tmp_path, abele_cli, abele_opt):
    stage = {"__pipeline_stage": 1}
    callee = graph_of([op("Neg", "p", "q", name="inner", __colour="red", **stage)], "p", "q")
    call = graphcore("Call", "b", "c", callee=callee)
    onnx.save(chain(call, a=stage, b=AGAIN, d=located(1, 0, 0, 1)), path := tmp_path / "m.onnx")
    wanted = [
        "the attribute '__pipeline_stage' of nodes 'a', 'inner' is ignored",
        "the sharding in '__output_tensor_location' of node 'd' is ignored",
        "the attribute '__colour' of node 'inner' is ignored",
    ]
    # The second session finds the model in the cache.
    for _ in range(2):
        with pytest.warns(UserWarning, match="is ignored") as caught:
            abele.InferenceSession(path).run(None, INPUTS)
        assert [str(each.message).partition(", as")[0] for each in caught] == wanted
    for result in (abele_cli("info", path), abele_opt(path, "-p", "import-onnx")):
        assert [result.check().err.count(text) for text in wanted] == [1, 1, 1]


def test_the_location_of_an_input_is_ignored_with_a_warning():
    with pytest.warns(UserWarning, match="the location of node 'Identity_0' is ignored"):
        imported(popart_model([op("Identity", "x", **located(1, 0, 0, 0))], INPUTS))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"__recompute_output_in_backward_pass": 7}, r"must be 0 \(undefined\), 1"),
        ({"__recompute_output_in_backward_pass": "yes"}, r"must be 0 \(undefined\), 1"),
        ({"__output_tensor_location": 1}, "must hold 6 integers"),
        (located(2, 0, 0, 0), "must hold 6 integers"),
    ],
)
def test_mistakes(attributes, message):
    with pytest.raises(abele.ModelError, match=f"node 'd'.*{message}"):
        imported(chain(d=attributes))
