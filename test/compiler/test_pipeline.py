"""The IR is the whole state: printed after any pass, it parses back and runs.

And each stage of the pipeline leaves the IR as its postcondition says.
"""

from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from helpers import small_models as models
from helpers.training import ops_of
from xdsl.utils.arg_spec import parse_pipeline

import abele
from abele import Location, Options
from abele.compiler import config
from abele.compiler.pipeline import ITEMS, LOWERING, STAGES, passes_for, pipeline
from abele.dialects import graph, tile
from abele.dialects.exchange import transfers
from abele.dialects.interfaces import ViewLike
from abele.frontend.load_adapter import LoadAdapterPass
from abele.frontend.mlir.inspection import entry_function, signature_of
from abele.frontend.opening import open_source
from abele.passes.analysis.invariants import Invariants
from abele.passes.analysis.variables import variables_of
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.decompose import DECOMPOSITIONS
from abele.passes.verify import check_module
from abele.protocol.lora import LoRA
from abele.protocol.optimizers import SGD
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.support.plan import Plan

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def names(passes):
    return [item.name for item in passes]


def test_resuming_goes_on_after_the_furthest_pass_done():
    whole = names(pipeline(CompileRequest()))
    assert names(pipeline(CompileRequest(), done=["import-onnx", "cse"])) == whole
    assert names(pipeline(CompileRequest(), done=[whole[2], whole[0]])) == whole[3:]
    assert names(pipeline(CompileRequest(), done=whole)) == names(LOWERING)


def digits(root):
    images = np.load(root / "examples/digits/held_out.npz")["image"][:3]
    return root / "examples/digits/model.onnx", {"image": images}


def special_constants(_):
    graph = """g (float[N, 4] x, bool[N, 4] keep) => (float[N, 4] y, float[N, 4] z) {
        y = Where(keep, x, special)
        z = Mul(x, zero)
    }"""
    special = np.array([-np.inf, np.nan, -0.0, 0.0], np.float32)
    model = models.parse(graph, special=special, zero=np.array(-0.0, np.float32))
    keep = np.array([[False] * 4, [True] * 4])
    return models.save(model, "m.onnx"), {"x": models.rows(2), "keep": keep}


@pytest.mark.parametrize("example", [digits, special_constants])
def test_every_prefix_round_trips_and_gives_the_same_bits(example, root, abele_cli, abele_opt):
    model, feed = example(root)
    np.savez("x.npz", **feed)

    def results_of(path):
        abele_cli("run", path, "--input", "x.npz", "--output", "y.npz").check()
        return list(np.load("y.npz").values())

    expected = results_of(model)
    for ours, theirs in zip(
        expected, onnxruntime.InferenceSession(model).run(None, feed), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))

    (line,) = abele_cli("plan", model, "--input", "x.npz", "--print-pipeline").out.splitlines()
    passes = [str(spec) for spec in parse_pipeline(line)]
    assert len(passes) == 1 + len(pipeline(CompileRequest()))
    for count in range(len(passes) + 1):
        for form in ([], ["--print-op-generic"]):
            abele_opt(model, "-p", ",".join(passes[:count]), "-o", "ir.mlir", *form).check()
            with open("ir.mlir") as file:
                assert abele_opt("ir.mlir", *form).out == file.read()
            actual = results_of("ir.mlir")
            assert [a.tobytes() for a in actual] == [e.tobytes() for e in expected], passes[:count]


def test_a_session_runs_the_printed_pipeline(abele_cli, abele_opt):
    model = models.save(models.layer(2), "m.onnx")
    printed = abele_opt(model, "-p", abele_cli("plan", model, "--print-pipeline").out.strip()).out
    assert abele.InferenceSession(model).ir().strip() == printed.strip()


def request_for(optimizer=None, replicas=1, **options):
    training = TrainingSpec("mse", optimizer, freeze=("stem*",), replicas=replicas)
    return CompileRequest(options=Options(**options), training=training)


SMALL = Plan(micro_batches=2, recompute="segments", piece=2048, scratch=1 << 16)
REMOTE = Location(remote=True, gap=0, load_tiles="io")
SHARDED = Location(sharded=True, min_sharded_elements=4096)
PHASED = {"phases": 2, "weights": REMOTE, "activations": REMOTE, "io_tiles": 32}
SWITCHES = "check_ambiguity", "fuse", "inplace", "merge_exchange", "outline", "winograd"
REQUESTS = {
    "inference": (CompileRequest(), None),
    "unoptimized": (CompileRequest(options=Options(**dict.fromkeys(SWITCHES, False))), None),
    "chip": (CompileRequest(options=Options(target="ipu-mk2")), None),
    "evaluation": (request_for(), None),
    "training": (request_for(SGD(), recompute=True), None),
    "bf16": (request_for(SGD(), precision="bf16"), None),
    "accumulating": (request_for(SGD(), accumulation_steps=2), None),
    "unrolled": (request_for(SGD(), micro_batches=2), None),
    "looped": (request_for(SGD(), micro_batches=2, batch_method="loop"), None),
    "phases": (request_for(SGD(), micro_batches=2, batch_schedule="overlap-io", **PHASED), None),
    "planned inference": (CompileRequest(), SMALL),
    "planned training": (request_for(SGD(momentum=0.5)), SMALL),
    "replicas": (request_for(SGD(momentum=0.5), replicas=2, optimizer_state=SHARDED), None),
}
TRAINED = {"filter", "gain", "w1", "w2"}
each_request = pytest.mark.parametrize("case", REQUESTS)


def config_of(case, marks=()):
    return config.PipelineConfig(*REQUESTS[case], has_chip=False, marks=marks)


@pytest.fixture(scope="module")
def source():
    return open_source(Path(__file__).parents[1] / "lit/compiler/training_step.mlir")


@pytest.fixture(scope="module")
def after(source):
    """The IR after each stage, by the stage's name, for one of the requests."""

    @cache
    def by_stage(case):
        passes, module, modules = passes_for(source, *REQUESTS[case]), source.transformed([]), {}
        for stage in STAGES:
            count = sum(item.condition.holds(config_of(case, source.marks)) for item in stage.items)
            modules[stage.name] = module = source.apply(module.clone(), passes[:count])
            check_module(module)
            passes = passes[count:]
        assert passes == []
        return modules

    return by_stage


def variables_marked(mark, module):
    return {name for name, op in variables_of(module).items() if getattr(op, mark)}


@each_request
def test_after_normalize_the_ir_is_pure_and_its_outputs_and_trainables_settled(case, source, after):
    assert not graph.is_pure(source.transformed([]))
    assert graph.is_pure(after(case)["normalize"])
    has_loss = config_of(case).has_loss
    for stage in ("normalize", "optimize"):
        module = after(case)[stage]
        weight = ["loss.weight"] if (case, stage) == ("accumulating", "normalize") else []
        assert names(signature_of(module).outputs) == [*weight, "loss" if has_loss else "y"]
        assert variables_marked("trainable", module) == (TRAINED if has_loss else set())


# In training, `graph-fold-trained-scales` leaves views of constants for the next stage to fold.
@pytest.mark.parametrize("case", [c for c in REQUESTS if not config.TRAINS.holds(config_of(c))])
def test_after_normalize_ir_that_does_not_train_is_canonical(case, source, after):
    module = after(case)["normalize"]
    simplified = source.apply(module.clone(), [SimplifyPass()])
    assert str(entry_function(simplified)) == str(entry_function(module))


@each_request
def test_after_differentiate_all_the_work_is_there(case, after):
    module, asked = after(case)["differentiate"], config_of(case)
    ops, trains = list(module.walk()), asked.training.optimizer is not None
    assert ops_of(module, graph.GradientOp) == []
    assert any("backward" in op.attributes for op in ops) == trains
    assert any("recomputed" in op.attributes for op in ops) == bool(
        trains and asked.options.recompute
    )
    assigned = {op.symbol for op in ops_of(module, graph.AssignOp)}
    assert assigned & TRAINED == (TRAINED if trains else set())

    clones = {graph.placement_of(op).micro_batch for op in ops} - {None}
    loops = names(ops).count("scf.for")
    if asked.serializes_late:
        assert (clones, loops) == (set(), 1)
    else:
        assert (clones, loops) == ({0, 1} if asked.micro_batches == 2 else set(), 0)


@each_request
def test_after_stream_only_transfers_reach_the_variables_on_disk(case, after):
    module, asked = after(case)["stream"], config_of(case)
    remote = variables_marked("remote", module)
    assert ({"w1", "w2"} <= remote) == (asked.has_plan or asked.options.weights.remote)
    assert remote == variables_marked("remote", after(case)["optimize"])
    assert remote.isdisjoint(op.symbol for op in ops_of(module, graph.ReadOp | graph.AssignOp))
    assert remote <= {op.symbol for op in ops_of(module, transfers.LoadOp)}


def work_on_frozen_weights(module):
    """The entry function's ops that compute the same in every run."""
    invariants, free = Invariants(module), graph.ReadOp | graph.ConstantOp | ViewLike
    ops = (op for op in entry_function(module).walk() if not isinstance(op, free))
    return [op.name for op in ops if any(result in invariants for result in op.results)]


@each_request
def test_after_optimize_work_on_frozen_weights_is_in_initializers(case, after):
    module = after(case)["optimize"]
    assert work_on_frozen_weights(module) == []
    # The stem's kernel is packed, unless it is on disk.
    if "stem" not in variables_marked("remote", module):
        holders = {op.parent_op().sym_name.data for op in ops_of(module, graph.PackOp)}
        assert {name.endswith(".init") for name in holders} == {True}


@each_request
def test_after_lower_tile_ops_remain_with_their_waits_and_addresses(case, after):
    module = after(case)["lower"]
    functions = [op for op in module.ops if op.name == "func.func"]
    steps = (op for function in functions for op in function.body.ops)
    assert {op.name for op in steps if op.dialect_name() != "tile"} == {"func.return"}
    for wait in (tile.WaitOp, tile.JoinOp):
        awaited = sum(op.count for op in ops_of(module, wait))
        assert awaited == len(ops_of(module, wait.START))
    assert {op.at is not None for op in ops_of(module, tile.AllocOp)} == {True}


def test_each_condition_holds_for_one_request_and_fails_for_another(monkeypatch):
    monkeypatch.setenv("ABELE_EMULATE_BF16", "1")
    named = {value for value in vars(config).values() if isinstance(value, config.Condition)}
    configs = [config_of(case) for case in REQUESTS]
    configs.append(config_of("bf16", marks={graph.RandomOp.name}))
    adapted = CompileRequest(training=TrainingSpec("mse", SGD(), lora=LoRA()))
    configs.append(config.PipelineConfig(adapted, None, False, adapter=LoadAdapterPass()))
    configs.append(config.PipelineConfig(CompileRequest(decoding=mock.Mock()), None, False))
    for condition in named | {item.condition for item in ITEMS}:
        expected = {True} if condition is config.ALWAYS else {True, False}
        found = {condition.holds(c) for c in configs}
        with mock.patch.dict(DECOMPOSITIONS, {graph.TensorOp: None}):
            found.add(condition.holds(configs[0]))
        assert found == expected, condition.text
