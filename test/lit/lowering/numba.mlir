// RUN: abele-opt %s --split-input-file -p graph-fuse-elementwise,graph-fuse-epilogues -t numba | filecheck %s

// A kernel is specialised on types, on its body and on how operands step along the last axis.
// Sizes are arguments, and what the model names stays in the table's listing, as a literal.
// CHECK-LABEL: def map_{{.+}}(args, vertex, workspace, errors):
// CHECK:         for i1 in range(first1, last1, [[LANES:[0-9]+]]):
// CHECK-NEXT:      count = least([[LANES]], last1 - i1)
// CHECK-NEXT:      v0 = load("[[LANES]]xf16", in0 + i0 * in0_step0 + i1 * 2, 2, count)
// CHECK-NEXT:      v1 = load("[[LANES]]xf16", in1 + i0 * in1_step0, 0, count)
// CHECK-NEXT:      v2 = addf(v0, v1)
// CHECK-NEXT:      v3 = tanh(v2)
// CHECK-NEXT:      store("[[LANES]]xf16", out0 + i0 * out0_step0 + i1 * 2, 2, count, v3)
// CHECK-NOT:   def
// CHECK:       # Step table
// CHECK:       # {{.+}} run 'x\nimport os': 1 x map_
func.func @main(%x: tensor<3x101xf16>, %bias: tensor<3x1xf16>) -> tensor<3x101xf16> {
  %sum = graph.add %x, %bias : tensor<3x101xf16>, tensor<3x1xf16> -> tensor<3x101xf16>
  %y = graph.tanh %sum {name = "x%0Aimport os"} : tensor<3x101xf16>
  func.return %y : tensor<3x101xf16>
}

// -----

// A matmul invokes the shared micro-kernel on each strip, and then its own epilogue.
// CHECK-LABEL: def matmul_
// CHECK:         invoke(pack_rhs,
// CHECK:         invoke(multiply,
// CHECK:         if is_last:
// CHECK-NEXT:      invoke(epilogue,
// CHECK-LABEL: def multiply_
// CHECK:         micro_kernel("f32 f32 1", 1, 1, 1,
// CHECK-LABEL: def epilogue_
// CHECK:         maximumf(
func.func @main(%x: tensor<8x5xf32>, %w: tensor<5x32xf32>) -> tensor<8x32xf32> {
  %product = graph.matmul %x, %w : tensor<8x5xf32>, tensor<5x32xf32> -> tensor<8x32xf32>
  %y = graph.relu %product : tensor<8x32xf32>
  func.return %y : tensor<8x32xf32>
}

// -----

// An index from data is checked once for a whole row.
// CHECK-LABEL: def gather_
// CHECK:         if not within(at0, limit0):
// CHECK-NEXT:      fail(errors, given, limit0)
// CHECK-NEXT:      return
// CHECK-NEXT:    for i1 in range(
func.func @main(%table: tensor<9x64xf32>, %rows: tensor<3xi64>) -> tensor<3x64xf32> {
  %y = graph.gather %table[%rows] axis 0 : tensor<9x64xf32>, tensor<3xi64> -> tensor<3x64xf32>
  func.return %y : tensor<3x64xf32>
}

// -----

// Loops, branches and calls are rows of the table.
// CHECK-LABEL: # function 'nothing':
// CHECK:       # function 'main':
// CHECK-NEXT:  # {{.+}} set [[I:s[0-9]+]] = 0
// CHECK-NEXT:  # [[BODY:[0-9]+]] set [[FLAG:s[0-9]+]] = s{{[0-9]+}} + [[I]] * 1
// CHECK-NEXT:  # {{.+}} unless *([[FLAG]]) to
// CHECK:       # {{.+}} loop to [[BODY]] while ++[[I]] < 3
func.func private @nothing() {
  func.return
}
func.func @main() {
  %flags = tile.input "flags" : memref<3xi1>
  tile.repeat 3 {
  ^bb0(%i: index):
    %flag = tile.view %flags plus %i times [1] : memref<3xi1> -> memref<i1>
    tile.if %flag : memref<i1> {
      tile.call @nothing() : ()
    } else {
    }
  }
  func.return
}

// -----

// Open sizes are registers, which rows compute from the symbols when a run starts.
// CHECK-LABEL: # Step table
// CHECK:       # [[N:s[0-9]+]]: size 'n', 0 to 100
// CHECK:       # function 'main':
// CHECK-NEXT:  # {{.+}} run '{{.+}}': [[VERTICES:s[0-9]+]] x map_{{.+}}, [[SIZE:s[0-9]+]], [[EXTENT:s[0-9]+]])
// CHECK:       # sizes that depend on 'n':
// CHECK-NEXT:  # {{.+}} size [[SIZE]] = [[N]] * 48
// CHECK-NEXT:  # {{.+}} size [[EXTENT]] = max([[SIZE]], 48)
// CHECK:       # {{.+}} size [[VERTICES]] =
// CHECK-NEXT:  # {{.+}} jump
!t = tensor<?x48xf32, #graph.dims<n[0:100]>>
func.func @main(%x: !t) -> !t {
  %y = graph.relu %x : !t
  func.return %y : !t
}
