// RUN: abele-opt %s --split-input-file --verify-diagnostics

// Nothing writes the buffer.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc : memref<16xf32>
  // expected-error @+1 {{%a is read, but nothing has written it}}
  tile.copy "c" %a to %y : memref<16xf32>, memref<16xf32>
  func.return
}

// -----

// Nothing writes the output.
func.func @main() {
  // expected-error @+1 {{%y is returned, but nothing has written it}}
  %y = tile.output "y" : memref<16xf32>
  func.return
}

// -----

// Half is written, and all is read.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc : memref<16xf32>
  %from = tile.view %x : memref<16xf32> -> memref<8xf32>
  %to = tile.view %a : memref<16xf32> -> memref<8xf32>
  tile.copy "c" %from to %to : memref<8xf32>, memref<8xf32>
  tile.compute_set "neg" {
    // expected-error @+1 {{part of %a is read}}
    tile.map vertex [16] ins(%a : memref<16xf32>) outs(%y : memref<16xf32>) body {
    ^bb0(%e: f32):
      %n = arith.negf %e : f32
      graph.yield %n : f32
    }
  }
  func.return
}

// -----

// Two halves make a whole.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc : memref<16xf32>
  %from = tile.view %x : memref<16xf32> -> memref<8xf32>
  %to = tile.view %a : memref<16xf32> -> memref<8xf32>
  tile.copy "c" %from to %to : memref<8xf32>, memref<8xf32>
  %rest = tile.view %a offset 8 : memref<16xf32> -> memref<8xf32>
  tile.copy "c" %from to %rest : memref<8xf32>, memref<8xf32>
  tile.compute_set "neg" {
    tile.map vertex [16] ins(%a : memref<16xf32>) outs(%y : memref<16xf32>) body {
    ^bb0(%e: f32):
      %n = arith.negf %e : f32
      graph.yield %n : f32
    }
  }
  func.return
}

// -----

// The mark of a `graph.init` allows it.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc {undefined} : memref<16xf32>
  tile.compute_set "neg" {
    tile.map vertex [16] ins(%a : memref<16xf32>) outs(%y : memref<16xf32>) body {
    ^bb0(%e: f32):
      %n = arith.negf %e : f32
      graph.yield %n : f32
    }
  }
  func.return
}

// -----

// Stored IR has no such mark, but only the written half reaches the output.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc : memref<16xf32>
  %from = tile.view %x : memref<16xf32> -> memref<8xf32>
  %to = tile.view %a : memref<16xf32> -> memref<8xf32>
  tile.copy "c" %from to %to : memref<8xf32>, memref<8xf32>
  %b = tile.alloc : memref<16xf32>
  tile.compute_set "neg" {
    tile.map vertex [16] ins(%a : memref<16xf32>) outs(%b : memref<16xf32>) body {
    ^bb0(%e: f32):
      %n = arith.negf %e : f32
      graph.yield %n : f32
    }
  }
  %good = tile.view %b : memref<16xf32> -> memref<8xf32>
  %low = tile.view %y : memref<16xf32> -> memref<8xf32>
  %high = tile.view %y offset 8 : memref<16xf32> -> memref<8xf32>
  tile.copy "c" %good to %low : memref<8xf32>, memref<8xf32>
  tile.copy "c" %good to %high : memref<8xf32>, memref<8xf32>
  func.return
}

// -----

// The first iteration reads before any has written.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc : memref<16xf32>
  tile.repeat 2 {
  ^bb0(%i: index):
    tile.compute_set "neg" {
      // expected-error @+1 {{%a is read, but nothing has written it}}
      tile.map vertex [16] ins(%a : memref<16xf32>) outs(%y : memref<16xf32>) body {
      ^bb0(%e: f32):
        %n = arith.negf %e : f32
        graph.yield %n : f32
      }
    }
    tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
  }
  func.return
}

// -----

// A branch may be taken only once an earlier iteration has written.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %flag = tile.input "flag" : memref<i1>
  %a = tile.alloc : memref<16xf32>
  tile.repeat 2 {
  ^bb0(%i: index):
    tile.if %flag : memref<i1> {
      tile.compute_set "neg" {
        tile.map vertex [16] ins(%a : memref<16xf32>) outs(%y : memref<16xf32>) body {
        ^bb0(%e: f32):
          %n = arith.negf %e : f32
          graph.yield %n : f32
        }
      }
    } else {
      tile.copy "c" %x to %y : memref<16xf32>, memref<16xf32>
    }
    tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
  }
  func.return
}

// -----

// The other branch is on no path to the read.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %flag = tile.input "flag" : memref<i1>
  %a = tile.alloc : memref<16xf32>
  tile.if %flag : memref<i1> {
    tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
  } else {
    tile.compute_set "neg" {
      // expected-error @+1 {{%a is read, but nothing has written it}}
      tile.map vertex [16] ins(%a : memref<16xf32>) outs(%y : memref<16xf32>) body {
      ^bb0(%e: f32):
        %n = arith.negf %e : f32
        graph.yield %n : f32
      }
    }
  }
  func.return
}

// -----

// The callee reads its argument first.
func.func private @f(%p: memref<16xf32>, %q: memref<16xf32>) {
  tile.compute_set "neg" {
    tile.map vertex [16] ins(%p : memref<16xf32>) outs(%q : memref<16xf32>) body {
    ^bb0(%e: f32):
      %n = arith.negf %e : f32
      graph.yield %n : f32
    }
  }
  func.return
}
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc : memref<16xf32>
  // expected-error @+1 {{%a is read, but nothing has written it}}
  tile.call @f(%a, %y) : (memref<16xf32>, memref<16xf32>)
  func.return
}
