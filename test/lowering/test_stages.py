"""Lowering can stop after any stage: the IR there is printed, read back, and finished."""

import numpy as np
import pytest
from helpers import phased_models, small_models
from helpers.compiled import compiled, parse
from helpers.programs import noise
from helpers.training import step_module

import abele
from abele.dialects.exchange.collectives import replicas_of
from abele.dialects.module import passes_done
from abele.lowering.numba import emit
from abele.lowering.to_tile import LowerToTilePass
from abele.runtime.machine import Machine
from abele.support.conventions.replicas import in_lockstep

STAGES = [stage.name for stage in LowerToTilePass.stages]
FOUR = "graph-legalize,graph-advance-preloads,graph-bufferize,tile-insert-waits"
T = "tensor<4x4xf32>"
LAYER = f"""
  func.func private @layer(%x: {T}) -> {T} {{
    %h = graph.matmul %x, %x : {T}
    %y = graph.tanh %h : {T}
    func.return %y : {T}
  }}"""


def main(body):
    return f"func.func @main(%x: {T}) -> {T} {{ {body} \n func.return %y : {T} }}"


def at(phase, slot="compute"):
    return f"{{placement = #graph.placement<phase = {phase}, slot = {slot}>}}"


WRITTEN = {
    "calls": LAYER
    + main(f"""
      %a = func.call @layer(%x) : ({T}) -> {T}
      %y = func.call @layer(%a) : ({T}) -> {T}"""),
    "loop": LAYER
    + main(f"""
      %0 = arith.constant 0 : index
      %1 = arith.constant 1 : index
      %3 = arith.constant 3 : index
      %y = scf.for %i = %0 to %3 step %1 iter_args(%h = %x) -> ({T}) {{
        %next = func.call @layer(%h) : ({T}) -> {T}
        scf.yield %next : {T}
      }}"""),
    "preloads": f"graph.variable remote @w : {T} = #graph.literal<[0.5] : f32>"
    + f"exchange.buffer @spill rows 1 : {T}"
    + LAYER
    + main(f"""
      %a = func.call @layer(%x) {at(0)} : ({T}) -> {T}
      exchange.store %a to @spill {at(0, "store")} : {T}
      %w = exchange.load @w {at(0, "load")} : {T}
      %b = exchange.load @spill {at(1)} : {T}
      %y = graph.matmul %b, %w {at(1)} : {T}"""),
    "collectives": LAYER
    + main(f"""
      %sum = exchange.all_reduce %x over 2 : {T}
      %h = func.call @layer(%x) : ({T}) -> {T}
      %y = graph.matmul %h, %sum : {T}"""),
    "unseen write": LAYER
    + main(f"""
      %a = func.call @layer(%x) : ({T}) -> {T}
      %b = graph.tanh %a inplace 0 : {T}
      %y = func.call @layer(%b) : ({T}) -> {T}"""),
    "visible write": LAYER
    + main(f"""
      %a = func.call @layer(%x) : ({T}) -> {T}
      %b = graph.tanh %a inplace 0 : {T}
      %y = graph.matmul %a, %b : {T}"""),
}


@pytest.fixture(params=[*WRITTEN, "training step"])
def program(request, tmp_path):
    """A file of graph IR, and its inputs."""
    text, inputs = WRITTEN.get(request.param), {"x": noise(4, 4)}
    if text is None:
        model, inputs = phased_models.one_lane(3, 1, (4, 4), (4, 4))
        small_models.save(model, tmp_path / "model.onnx")
        options = phased_models.everything(phased_models.REMOTE) | {"phases": 3}
        text = str(step_module(tmp_path / "model.onnx", inputs, **options)[0])
        assert "exchange.load" in text
    (path := tmp_path / "graph.mlir").write_text(text)
    return path, inputs


def results(path, inputs):
    """The first replica's outputs in two runs, of which the second sees any update."""
    module = parse(path.read_text())
    executable = compiled(module)

    def run(peers):
        machine = Machine(peers=peers)
        try:
            loaded = machine.load(executable)
            return [loaded.run(inputs) for _ in range(2)]
        finally:
            machine.close()

    return in_lockstep(replicas_of(module), run)[0]


@pytest.fixture
def opt(abele_opt):
    """The text after some passes, with locations and without the record of passes."""

    def apply(path, passes="", *flags):
        text = abele_opt(path, "-p", passes, "--print-debuginfo", *flags).check().out
        return "\n".join(line for line in text.splitlines() if "abele.passes" not in line)

    return apply


def test_lowering_resumes_after_each_stage(program, opt, abele_opt):
    path, inputs = program
    whole, expected = opt(path, "lower-to-tile,tile-allocate"), results(path, inputs)
    kernels = abele_opt(path, "-t", "numba").check().out
    for stage in STAGES:
        before, path = path, path.with_name(f"{stage}.mlir")
        abele_opt(before, "-p", stage, "--print-debuginfo", "-o", path).check()
        assert abele_opt(path, "--print-debuginfo").check().out == path.read_text()
        generic = path.with_name("generic.mlir")
        abele_opt(path, "--print-op-generic", "--print-debuginfo", "-o", generic).check()
        assert opt(generic) == opt(path) == opt(path, stage)
        assert opt(path, "lower-to-tile,tile-allocate") == whole
        assert abele_opt(path, "-t", "numba").check().out == kernels
        np.testing.assert_equal(results(path, inputs), expected)


def test_stages_that_are_left_out_are_made_up_for(program, opt):
    path, _ = program
    assert opt(path, FOUR) == opt(path, "lower-to-tile")


def test_no_stage_changes_a_result(program, opt):
    assert "tile.compute_set" in opt(program[0], ",".join(STAGES), "--check-numerics")


@pytest.mark.parametrize("name", ["calls", "loop", "preloads", "unseen write"])
def test_a_session_runs_partly_lowered_ir(name, abele_opt, tmp_path):
    def run(path):
        with abele.InferenceSession(path) as session:
            return session.run(None, {"x": noise(4, 4)})

    (path := tmp_path / "graph.mlir").write_text(WRITTEN[name])
    for count, stage in enumerate(STAGES, 1):
        partial = tmp_path / f"{stage}.mlir"
        abele_opt(path, "-p", ",".join(STAGES[:count]), "-o", partial).check()
        np.testing.assert_equal(run(partial), run(path))


@pytest.mark.parametrize("passes", [["lower-to-tile"], STAGES, ["graph-bufferize"]])
def test_only_the_passes_that_were_asked_for_are_recorded(passes, abele_opt, tmp_path):
    text = f"builtin.module attributes {{abele.format = 1}} {{ {WRITTEN['calls']} }}"
    (path := tmp_path / "graph.mlir").write_text(text)
    assert passes_done(parse(abele_opt(path, "-p", ",".join(passes)).check().out)) == passes


@pytest.mark.parametrize("stage", ["tile-outline-calls", "tile-insert-waits"])
def test_a_tile_stage_refuses_graph_ir(stage, abele_opt, tmp_path):
    (path := tmp_path / "graph.mlir").write_text(WRITTEN["preloads"])
    abele_opt(path, "-p", stage).refused(1, "run graph-bufferize first")


def test_ir_without_its_waits_is_neither_allocated_nor_emitted(abele_opt, tmp_path):
    (path := tmp_path / "graph.mlir").write_text(WRITTEN["preloads"])
    abele_opt(path, "-p", "graph-bufferize,tile-allocate").refused(1, "run tile-insert-waits first")
    text = abele_opt(path, "-p", "graph-bufferize").check().out
    with pytest.raises(abele.ModelError, match="run tile-insert-waits first"):
        emit(parse(text))
    path.write_text(text.replace("attributes {needs_waits}", ""))
    abele_opt(path).refused(1, "must be waited for")
