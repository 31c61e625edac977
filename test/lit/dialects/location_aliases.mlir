// RUN: abele-opt %s --split-input-file --parsing-diagnostics --print-debuginfo | filecheck %s

// Locations parse as mlir-opt prints them, with most aliases defined after their use.
// CHECK:      func.func @main(%x: tensor<2xf32> loc("m.py":1:2))
// CHECK-NEXT:   graph.neg {{.*}} loc("m.py":3:4)
// CHECK-NEXT:   graph.abs {{.*}} loc(callsite("layer"("m.py":3:4) at "m.py":5:0))
// CHECK-NEXT:   graph.exp {{.*}} loc(fused<"cse">["m.py":6:7, "caf%C3%A9.py":8:9])
// CHECK-NEXT:   func.return loc(unknown)
#argument = loc("m.py":1:2)
module {
  func.func @main(%x: tensor<2xf32> loc(#argument)) {
    %a = "graph.neg"(%x) : (tensor<2xf32>) -> tensor<2xf32> loc(#loc1)
    %b = graph.abs %a : tensor<2xf32> loc(#loc3)
    %c = graph.exp %b : tensor<2xf32> loc(#loc6)
    return loc(#loc)
  } loc(#loc1)
} loc(#loc)
#loc = loc(unknown)
#loc1 = loc("m.py":3:4)
// #loc1 = loc("a comment":0:0)
#loc2 = loc("layer"(#loc1))
#loc3 = loc(callsite(#loc2 at "m.py":5))
#loc4 = loc("m.py":6:7 to :12)
#loc5 = loc("caf\C3\A9.py":8:9 to 10:11)
#loc6 = loc(fused<"cse">[#loc4, #loc5])

// -----
// CHECK: undefined symbol alias '#first'
module {} loc(#first)
#first = loc("a"(#second))
#second = loc("b"(#first))

// -----
// MLIR also prints flags for which xDSL has no property.
// CHECK: arith.trunci %wide : i64 to i32
func.func @narrow(%wide: i64) {
  %narrow = "arith.trunci"(%wide) <{overflowFlags = #arith.overflow<none>}> : (i64) -> i32
  return
}
