"""The check and `graph-functionalize` against running random programs in every legal order."""

import pytest
from helpers.compiled import load, parse
from helpers.writing_programs import START, Program

import abele
from abele.compiler.pipeline import LOWERING, pipeline
from abele.dialects.graph.ops.storage import is_pure
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.passes.inplace.ambiguity import CheckAmbiguityPass
from abele.passes.inplace.functionalize import functionalize
from abele.passes.verify import check_module
from abele.protocol.request import CompileRequest

FEED = {"x": START["x"]}


def is_accepted(module):
    try:
        CheckAmbiguityPass().rewrite(module)
    except abele.AmbiguityError:
        return False
    return True


def interpreted(module):
    check_module(module)
    interpreter = Interpreter(module)
    outputs = interpreter.run(FEED)
    is_kept = any(getattr(op, "variable_name", None) == "w" for op in module.ops)
    outputs["w"] = interpreter.variable("w") if is_kept else START["w"]
    return {name: array.tolist() for name, array in outputs.items()}


def test_what_is_accepted_has_one_outcome_and_it_is_ours():
    free = 0
    for seed in range(200):
        program = Program(seed, length=6)
        module = program.builder().trace.module()
        assert is_accepted(module) != program.has_unordered_conflict(), seed
        if is_accepted(module):
            functionalize(module)
            ours, orders = interpreted(module), list(program.orders())
            assert all(program.outcome(order) == ours for order in orders), seed
            free += len(orders) > 1 and ours["w"] != START["w"].tolist()
    assert free >= 10


@pytest.mark.parametrize("seed", range(12))
def test_the_ir_after_each_pass_parses_and_runs_as_written(seed):
    program = Program(seed, length=14)
    expected, module = program.outcome(range(14)), parse(str(program.builder()))
    assert not is_pure(module)
    assert interpreted(module) == expected
    for step in pipeline(CompileRequest({}, abele.Options(check_ambiguity=False)))[
        : -len(LOWERING)
    ]:
        step.apply(new_context(), module)
        module = parse(str(module))
        assert interpreted(module) == expected, step.name


@pytest.mark.parametrize("seed", range(6))
def test_compiled_programs_run_as_written(seed):
    program = Program(seed, length=10)
    expected, builder = program.outcome(range(10)), program.builder()
    with abele.InferenceSession(builder, abele.Options(check_ambiguity=False)) as session:
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, FEED), strict=True), w=session.weight("w"))
    assert {name: array.tolist() for name, array in outputs.items()} == expected
    for name, array in load(str(builder)).run(FEED).items():
        assert array.tolist() == expected[name]
