"""Calls, loops, branches and state, through the native driver."""

import numpy as np
import pytest
from helpers.compiled import load, parse

from abele.dialects.reference.interpreter import Interpreter

T = "tensor<2x2xf32>"
X = np.float32([[1, 2], [3, 4]])


def test_moving_views_reach_a_callee_under_a_condition():
    program = load("""
    func.func private @double(%row: memref<3xf32>, %out: memref<3xf32>) {
      %kept = tile.alloc : memref<3xf32>
      tile.copy "keep" %row to %kept : memref<3xf32>, memref<3xf32>
      tile.compute_set "double" {
        tile.map vertex [1] ins(%kept : memref<3xf32>) outs(%out : memref<3xf32>) body {
        ^bb0(%a: f32):
          %b = arith.addf %a, %a : f32
          graph.yield %b : f32
        }
      }
      func.return
    }
    func.func @main() {
      %x = tile.input "x" : memref<2x2x3xf32>
      %flags = tile.input "flags" : memref<2xi1>
      %y = tile.output "y" : memref<2x2x3xf32>
      tile.repeat 2 {
      ^bb0(%i: index):
        tile.repeat 2 {
        ^bb1(%j: index):
          %from = tile.view %x plus %i, %j times [6, 3] : memref<2x2x3xf32> -> memref<3xf32>
          %to = tile.view %y offset 6 plus %i, %j times [-6, 3] : memref<2x2x3xf32> -> memref<3xf32>
          %flag = tile.view %flags plus %j times [1] : memref<2xi1> -> memref<i1>
          tile.if %flag : memref<i1> {
            tile.call @double(%from, %to) : (memref<3xf32>, memref<3xf32>)
          } else {
            tile.copy "as it is" %from to %to : memref<3xf32>, memref<3xf32>
          }
        }
      }
      func.return
    }""")
    x = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    y = program.run({"x": x, "flags": np.array([False, True])})["y"]
    np.testing.assert_array_equal(y, x[::-1] * np.float32([[1], [2]]))


BODIES = {
    "an update in place": f"""
      %next = graph.mul %w, %x : {T}
      graph.assign @w, %next : {T}
      exchange.host_store "y", %next : {T}""",
    "the old value is read after the update": f"""
      %next = graph.add %w, %x : {T}
      graph.assign @w, %next : {T}
      exchange.host_store "y", %w : {T}""",
    "the old value is read between the update and its assignment": f"""
      %next = graph.add %w, %x : {T}
      exchange.host_store "y", %w : {T}
      graph.assign @w, %next : {T}""",
    "the update reads other elements": f"""
      %turned = graph.transpose %w [1, 0] : {T}
      %next = graph.add %turned, %x : {T}
      graph.assign @w, %next : {T}
      %again = graph.read @w : {T}
      %square = graph.matmul %again, %again : {T}
      graph.assign @w, %square : {T}
      exchange.host_store "y", %square : {T}""",
    "an assigned value outlives the next update's kernel": f"""
      %first = graph.add %w, %x : {T}
      graph.assign @w, %first : {T}
      %second = graph.neg %x : {T}
      exchange.host_store "y", %first : {T}
      graph.assign @w, %second : {T}""",
    "a callee assigns what its argument views": f"""
      %y = func.call @reset(%w, %x) : ({T}, {T}) -> {T}
      exchange.host_store "y", %y : {T}""",
    "a loop swaps what it carries and assigns": f"""
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %three = arith.constant 3 : index
      %a, %b = scf.for %i = %zero to %three step %one iter_args(%p = %x, %q = %w) -> ({T}, {T}) {{
        %sum = graph.add %p, %w : {T}
        graph.assign @w, %sum : {T}
        %turned = graph.transpose %p [1, 0] : {T}
        scf.yield %q, %turned : {T}, {T}
      }}
      %y = graph.sub %a, %b : {T}
      exchange.host_store "y", %y : {T}""",
}


@pytest.mark.parametrize("name", BODIES)
def test_tensors_stay_values_although_variables_change(name):
    text = f"""
    graph.variable @w : {T} = #graph.literal<[2.0, 3.0, 5.0, 7.0] : f32>
    func.func private @reset(%old: {T}, %new: {T}) -> {T} {{
      graph.assign @w, %new : {T}
      func.return %old : {T}
    }}
    func.func @main() {{
      %x = exchange.host_load "x" : {T}
      %w = graph.read @w : {T}
      {BODIES[name]}
      func.return
    }}"""
    program, interpreter = load(text), Interpreter(parse(text))
    for _ in range(2):
        np.testing.assert_array_equal(program.run({"x": X})["y"], interpreter.run({"x": X})["y"])
        np.testing.assert_array_equal(program.variable("w"), interpreter.variable("w"))
