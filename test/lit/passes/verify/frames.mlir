// RUN: abele-opt %s --split-input-file --verify-diagnostics

// A buffer lies over one that is still to be read. Values without names have the printer's.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %0 = tile.alloc at 0 : memref<16xf32>
  tile.copy "c" %x to %0 : memref<16xf32>, memref<16xf32>
  // expected-error @+1 {{%1 overlaps %0, which is live, in bytes [0, 64)}}
  %1 = tile.alloc at 0 : memref<16xf32>
  tile.copy "c" %x to %1 : memref<16xf32>, memref<16xf32>
  tile.copy "c" %0 to %y : memref<16xf32>, memref<16xf32>
  func.return
}

// -----

// Two buffers take turns, and each is overwritten before it is read again.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc at 0 : memref<16xf32>
  %b = tile.alloc at 0 : memref<16xf32>
  tile.repeat 2 {
  ^bb0(%i: index):
    tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
    tile.copy "c" %a to %y : memref<16xf32>, memref<16xf32>
    tile.copy "c" %x to %b : memref<16xf32>, memref<16xf32>
    tile.copy "c" %b to %y : memref<16xf32>, memref<16xf32>
  }
  func.return
}

// -----

// The next iteration reads %a again.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc at 0 : memref<16xf32>
  // expected-error @+1 {{%b overlaps %a, which is live}}
  %b = tile.alloc at 0 : memref<16xf32>
  tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
  tile.repeat 2 {
  ^bb0(%i: index):
    tile.copy "c" %a to %y : memref<16xf32>, memref<16xf32>
    tile.copy "c" %x to %b : memref<16xf32>, memref<16xf32>
  }
  func.return
}

// -----

// Either branch may leave the bytes to its own buffer.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %flag = tile.input "flag" : memref<i1>
  %a = tile.alloc at 0 : memref<16xf32>
  %b = tile.alloc at 0 : memref<16xf32>
  tile.if %flag : memref<i1> {
    tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
    tile.copy "c" %a to %y : memref<16xf32>, memref<16xf32>
  } else {
    tile.copy "c" %x to %b : memref<16xf32>, memref<16xf32>
    tile.copy "c" %b to %y : memref<16xf32>, memref<16xf32>
  }
  func.return
}

// -----

// An overwrite in one branch does not end the earlier contents.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %flag = tile.input "flag" : memref<i1>
  %a = tile.alloc at 0 : memref<16xf32>
  // expected-error @+1 {{%b overlaps %a, which is live}}
  %b = tile.alloc at 0 : memref<16xf32>
  tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
  tile.copy "c" %x to %b : memref<16xf32>, memref<16xf32>
  tile.if %flag : memref<i1> {
    tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
  } else {
    tile.copy "c" %x to %y : memref<16xf32>, memref<16xf32>
  }
  tile.copy "c" %a to %y : memref<16xf32>, memref<16xf32>
  func.return
}

// -----

// A callee's frame lies over what the caller still needs.
func.func private @f(%p: memref<16xf32>, %q: memref<16xf32>) {
  %own = tile.alloc at 0 : memref<16xf32>
  tile.copy "c" %p to %own : memref<16xf32>, memref<16xf32>
  tile.copy "c" %own to %q : memref<16xf32>, memref<16xf32>
  func.return
}
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc at 0 : memref<16xf32>
  tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
  // expected-error @+1 {{the frame of @f overlaps %a, which is live}}
  tile.call @f(%x, %y) at 0 : (memref<16xf32>, memref<16xf32>)
  tile.copy "c" %a to %y : memref<16xf32>, memref<16xf32>
  func.return
}

// -----

// A frame is aligned as a buffer is.
func.func private @f(%p: memref<16xf32>, %q: memref<16xf32>) {
  tile.copy "c" %p to %q : memref<16xf32>, memref<16xf32>
  func.return
}
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  // expected-error @+1 {{the frame's offset must be a multiple of 64, got 4}}
  tile.call @f(%x, %y) at 4 : (memref<16xf32>, memref<16xf32>)
  func.return
}

// -----

// A store is still reading %a.
exchange.buffer @disk rows 1 : tensor<16xf32>
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc at 0 : memref<16xf32>
  %b = tile.alloc at 0 : memref<16xf32>
  tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
  tile.start_store "s" %a to @disk : memref<16xf32>
  // expected-error @+1 {{%b overlaps %a, which is live}}
  tile.copy "c" %x to %b : memref<16xf32>, memref<16xf32>
  tile.wait %a : memref<16xf32>
  tile.copy "c" %b to %y : memref<16xf32>, memref<16xf32>
  func.return
}

// -----

// A collective is still reading %a.
func.func @main() {
  %x = tile.input "x" : memref<16xf32>
  %y = tile.output "y" : memref<16xf32>
  %a = tile.alloc at 0 : memref<16xf32>
  %b = tile.alloc at 0 : memref<16xf32>
  tile.copy "c" %x to %a : memref<16xf32>, memref<16xf32>
  tile.start_all_reduce "r" %a into %y over 2 : memref<16xf32>, memref<16xf32>
  // expected-error @+1 {{%b overlaps %a, which is live}}
  tile.copy "c" %x to %b : memref<16xf32>, memref<16xf32>
  tile.join %a, %y : memref<16xf32>, memref<16xf32>
  func.return
}
