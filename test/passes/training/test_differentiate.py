"""Gradients through calls, loops and branches, and of whole imported models."""

import numpy as np
import pytest
from helpers.edge_cases import CASES
from helpers.training import check_gradients, gradients, imported_for, parsed, transformed

from abele.dialects.names import to_words
from abele.dialects.registry import new_context
from abele.passes.canonicalize.recognize import RecognizePass
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.passes.training.loss import SelectLossPass
from abele.passes.training.trainables.choose import ChooseTrainablesPass
from abele.passes.weights.freeze import FreezePass
from abele.support.errors import CompilerWarning, ModelError, OptionError, UnsupportedError

V = "tensor<2xf64>"


def module_of(body, functions=""):
    """`body` computes `%y` from the weights `%a` and `%b`, and may loop from `%c0` to `%c3`."""
    return parsed(f"""
        graph.variable trainable @a : {V} = #graph.literal<[0.5, -0.3] : f64>
        graph.variable trainable @b : {V} = #graph.literal<[0.9, 0.7] : f64>
        {functions}
        func.func @main() {{
          %a = graph.read @a : {V}
          %b = graph.read @b : {V}
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          {body}
          %square = graph.mul %y, %y : {V}
          %total = graph.reduce sum %square [0] : {V} -> tensor<1xf64>
          %loss = graph.reshape %total : tensor<1xf64> -> tensor<f64>
          exchange.host_store "loss", %loss : tensor<f64>
          return
        }}""")


CALLS = f"""
    func.func private @inner(%x: {V}) -> {V} {{
      %b = graph.read @b : {V}
      %y = graph.mul %x, %b : {V}
      return %y : {V}
    }}
    func.func private @outer(%x: {V}) -> ({V}, {V}) {{
      %y = func.call @inner(%x) : ({V}) -> {V}
      %z = graph.sin %y : {V}
      return %z, %x : {V}, {V}
    }}"""


def branch(condition):
    return f"""
        %flag = graph.constant {condition} : tensor<i1>
        %test = tensor.extract %flag[] : tensor<i1>
        %y = scf.if %test -> ({V}) {{
          %t = graph.mul %a, %b : {V}
          %u = graph.tanh %t : {V}
          scf.yield %u : {V}
        }} else {{
          scf.yield %a : {V}
        }}"""


def loop(end):
    return f"""
        %y, %z = scf.for %i = %c0 to {end} step %c1 iter_args(%p = %a, %q = %b) -> ({V}, {V}) {{
          %w = graph.read @b : {V}
          %t = graph.mul %p, %q : {V}
          %u = graph.add %t, %w : {V}
          %v = graph.tanh %u : {V}
          scf.yield %v, %p : {V}, {V}
        }}"""


BODIES = {
    "calls": f"""
        %s, %t = func.call @outer(%a) : ({V}) -> ({V}, {V})
        %u, %v = func.call @outer(%s) : ({V}) -> ({V}, {V})
        %y = graph.mul %u, %t : {V}""",
    "branch taken": branch("true"),
    "branch not taken": branch("false"),
    "loop": loop("%c3"),
    "loop of no trips": loop("%c0"),
    "nested": f"""
        %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %a) -> ({V}) {{
          %r = scf.for %j = %c1 to %c3 step %c1 iter_args(%q = %p) -> ({V}) {{
            %s, %t = func.call @outer(%q) : ({V}) -> ({V}, {V})
            %above = graph.compare gt %s, %a : {V}, {V} -> tensor<2xi1>
            %test = tensor.extract %above[%c1] : tensor<2xi1>
            %u = scf.if %test -> ({V}) {{
              %v = graph.mul %s, %p : {V}
              scf.yield %v : {V}
            }} else {{
              %v = graph.sub %s, %b : {V}
              scf.yield %v : {V}
            }}
            scf.yield %u : {V}
          }}
          scf.yield %r : {V}
        }}""",
}


@pytest.mark.parametrize("name", BODIES)
def test_control_flow_matches_finite_differences(name):
    check_gradients(module_of(BODIES[name], CALLS))


def test_a_recursive_function_is_refused():
    function = f"""func.func private @f(%x: {V}) -> {V} {{
        %y = func.call @f(%x) : ({V}) -> {V}
        return %y : {V}
    }}"""
    with pytest.raises(UnsupportedError, match="@f calls itself"):
        gradients(module_of(f"%y = func.call @f(%a) : ({V}) -> {V}", function), ["a"])


def test_missing_gradients_are_listed_all_at_once():
    module = module_of(
        f"""
        %s = graph.fused %a {{name = "first"}} : ({V}) -> {V} {{
        ^bb0(%x: f64):
          graph.yield %x : f64
        }}
        %t = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %s) -> ({V}) {{
          exchange.host_store "trace", %p : {V}
          scf.yield %p : {V}
        }}
        %y = func.call @opaque(%t) : ({V}) -> {V}""",
        f"func.func private @opaque({V}) -> {V}",
    )
    with pytest.raises(UnsupportedError) as error:
        gradients(module, ["a"])
    assert str(error.value).splitlines()[1:] == [
        "  first: graph.fused has no gradient rule",
        "  scf.for: the loop has side effects",
        "  func.call: func.call has no gradient rule",
    ]


def test_only_a_trainable_weight_has_a_gradient_to_fetch():
    with pytest.raises(OptionError, match=r"cannot fetch 'c\.grad'"):
        gradients(module_of(branch("true")), ["c"])


def test_a_weight_that_the_program_assigns_is_refused():
    with pytest.raises(ModelError, match="assigns 'b'"):
        gradients(module_of(f"graph.assign @b, %a : {V}\n%y = graph.neg %b : {V}"), ["b"])


def test_differentiating_twice_changes_nothing():
    once = transformed(module_of(loop("%c3")), DifferentiatePass())
    twice = once.clone()
    with pytest.warns(CompilerWarning, match="has gradients already"):
        DifferentiatePass().apply(new_context(), twice)
    assert str(twice) == str(once)


@pytest.mark.parametrize("recognize", [False, True])
@pytest.mark.parametrize("name", [name for name, make in CASES.items() if make().gradients])
def test_edge_cases(name, recognize):
    case = CASES[name]()
    module = transformed(
        imported_for("training", case.model),
        SelectLossPass(),
        ChooseTrainablesPass(to_words(case.gradients)),
        FreezePass(),
        SimplifyPass(),
        *[RecognizePass()] * recognize,
    )
    for weight, got in gradients(module, case.gradients, case.inputs).items():
        np.testing.assert_allclose(got, case.gradients[weight], 1e-5, 1e-6, strict=True)
