"""Calls that a user wrote cost nothing either, and each call site has its own steps."""

from contextlib import nullcontext

import numpy as np
import pytest
from helpers.compiled import load, lowered, parse
from helpers.programs import noise
from helpers.traces import trace
from xdsl.utils.exceptions import VerifyException

import abele
from abele.dialects.module import functions_of
from abele.dialects.reference.interpreter import Interpreter
from abele.passes.verify import check_module

T, M = "tensor<4x4xf32>", "memref<4xf32>"
NEGATE = f"""
  func.func private @negate(%x: {T}) -> {T} {{
    %y = graph.neg %x : {T}
    func.return %y : {T}
  }}"""


def main(body):
    return f'func.func @main() {{ %x = exchange.host_load "x" : {T} {body} func.return }}'


def check(text):
    inputs, program, interpreter = {"x": noise(4, 4)}, load(text), Interpreter(parse(text))
    for _ in range(2):
        np.testing.assert_equal(program.run(inputs), interpreter.run(inputs))


def kernels(text):
    return [launch[0].kernel for launch in trace(text)[1]]


def test_views_and_destinations_reach_through_calls():
    text = NEGATE + main(f"""
      %t = graph.transpose %x [1, 0] : {T}
      %a = func.call @negate(%t) : ({T}) -> {T}
      %b = graph.transpose %a [1, 0] : {T}
      %c = func.call @negate(%x) : ({T}) -> {T}
      %y = graph.concat %b, %c axis 0 : {T}, {T} -> tensor<8x4xf32>
      exchange.host_store "y", %y : tensor<8x4xf32>""")
    assert kernels(text) == ["map", "map"]
    assert trace(text)[0] == 0
    assert len(functions_of(lowered(text))) == 2
    check(text)


def test_a_callee_may_loop_over_a_variable_that_is_also_its_argument():
    text = f"""
      graph.variable @w : {T} = #graph.literal<[1.5] : f32>
      func.func private @bump(%old: {T}) -> {T} {{
        %0 = arith.constant 0 : index
        %1 = arith.constant 1 : index
        %3 = arith.constant 3 : index
        scf.for %i = %0 to %3 step %1 {{
          %w = graph.read @w : {T}
          %sum = graph.add %w, %old : {T}
          graph.assign @w, %sum : {T}
        }}
        %new = graph.read @w : {T}
        func.return %new : {T}
      }}""" + main(f"""
      %a = func.call @bump(%x) : ({T}) -> {T}
      %b = func.call @bump(%a) : ({T}) -> {T}
      exchange.host_store "y", %b : {T}""")
    check(text)


TWO_CALLS = NEGATE + main(f"""
  %a = func.call @negate(%x) {{labels = ["first"]}} : ({T}) -> {T}
  %b = func.call @negate(%a) {{labels = ["second"]}} : ({T}) -> {T}
  exchange.host_store "y", %b : {T}""")


def test_each_call_site_is_timed_under_its_own_label():
    program = load(TWO_CALLS)
    assert [step.label for step in program.executable.steps] == ["first", "second"]
    program.run({"x": noise(4, 4)}, seconds := np.zeros(2))
    assert seconds.all()


def test_a_wrong_number_of_labels_is_refused():
    with pytest.raises(abele.ModelError, match="a call of @negate has 2 labels for 1 ops"):
        lowered(TWO_CALLS.replace('"first"', '"first", "extra"'))


def test_calls_that_multiply_beyond_reason_are_refused():
    doubling = [
        f"""func.func private @f{n}(%x: {T}) -> {T} {{
          %y = func.call @{callee}(%x) : ({T}) -> {T}
          %z = func.call @{callee}(%y) : ({T}) -> {T}
          func.return %z : {T}
        }}"""
        for n, callee in enumerate(["negate", *(f"f{n}" for n in range(39))])
    ]
    text = NEGATE + "".join(doubling) + main(f"%y = func.call @f39(%x) : ({T}) -> {T}")
    with pytest.raises(abele.UnsupportedError, match="repeat with a loop"):
        lowered(text)


@pytest.mark.parametrize(("reread", "is_refused"), [("b", False), ("a", True)])
def test_arguments_share_memory_only_if_used_at_different_times(reread, is_refused):
    module = parse(f"""
      func.func private @f(%a: {M}, %b: {M}, %c: {M}) {{
        tile.copy "first" %a to %b : {M}, {M}
        tile.copy "second" %b to %c : {M}, {M}
        %out = tile.output "y" : {M}
        tile.copy "third" %{reread} to %out : {M}, {M}
        func.return
      }}
      func.func @main() {{
        %a = tile.alloc at 0 : {M}
        %b = tile.alloc at 64 : {M}
        %c = tile.alloc at 0 : {M}
        %x = tile.input "x" : {M}
        tile.copy "fill" %x to %a : {M}, {M}
        tile.call @f(%a, %b, %c) at 128 : ({M}, {M}, {M})
        func.return
      }}""")
    refusal = pytest.raises(VerifyException, match="must not be another argument")
    with refusal if is_refused else nullcontext():
        check_module(module)
