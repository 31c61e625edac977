// One training step, followed through every pass of `compiler/pipeline.py`. First comes the program,
// and then, pass by pass, what has become of it. `lit -a` shows the commands, which print all the IR.
//
// The step is SGD with momentum on two replicas, in two micro-batches, and in two phases on two
// devices. The user keeps the weight `w1` and the activation `mixed` on disk, and shards the larger
// optimizer state. A plan adds cheap recomputation, pieces of 2048 elements and 72 KiB of scratch.

!signal = tensor<4x4x32xf32>
!scores = tensor<4x4x4xf32>
!hidden = tensor<4x64xf32>
!dense = tensor<64x64xf32>

graph.variable @stem : tensor<4x6x3xf32> = #graph.literal<[0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0, 0.25, 0.1, 0.0] : f32>
graph.variable @stem_scale : tensor<4x1xf32> = #graph.literal<[0.5, -0.25, 0.75, -1.0] : f32>
graph.variable @filter : tensor<2x4x2xf32> = #graph.literal<[1.0, -2.0, 0.5, 3.0, -1.0, 2.0, 0.25, -0.5, 2.0, 1.0, -3.0, 0.5, 1.5, -1.0, 0.75, 2.0] : f32>
graph.variable @gain : tensor<2x1xf32> = #graph.literal<[0.5, 1.5] : f32>
graph.variable @w1 : !dense = #graph.literal<0.015625 : f32>
graph.variable @w2 : !dense = #graph.literal<0.03125 : f32>
graph.variable mutable @training.seed : tensor<i64> = #graph.literal<7 : i64>
graph.variable mutable @training.step : tensor<i64> = #graph.literal<0 : i64>

func.func @main() {
  // A frozen convolution with a scale, and a ReLU that overwrites its operand.
  %x = exchange.host_load "x" : tensor<4x6x34xf32>
  %stem = graph.read @stem : tensor<4x6x3xf32>
  %stem_scale = graph.read @stem_scale : tensor<4x1xf32>
  %edges = graph.conv %x, %stem window<{}> : tensor<4x6x34xf32>, tensor<4x6x3xf32> -> !signal
  %scaled = graph.mul %edges, %stem_scale : !signal, tensor<4x1xf32> -> !signal
  %active = graph.relu %scaled inplace 0 : !signal

  // Attention among the channels, with its transpose and its softmax spelled out.
  %turned = graph.transpose %active [0, 2, 1] : !signal -> tensor<4x32x4xf32>
  %scores = graph.matmul %active, %turned : !signal, tensor<4x32x4xf32> -> !scores
  %max = graph.reduce max %scores [2] : !scores -> tensor<4x4x1xf32>
  %shifted = graph.sub %scores, %max : !scores, tensor<4x4x1xf32> -> !scores
  %exp = graph.exp %shifted : !scores
  %sum = graph.reduce sum %exp [2] : !scores -> tensor<4x4x1xf32>
  %shares = graph.div %exp, %sum : !scores, tensor<4x4x1xf32> -> !scores
  %mixed = graph.matmul %shares, %active {name = "mixed"} : !scores, !signal -> !signal

  // A trained convolution with a flipped kernel, and its trained scale.
  %filter = graph.read @filter : tensor<2x4x2xf32>
  %gain = graph.read @gain : tensor<2x1xf32>
  %filtered = graph.conv %mixed, %filter window<{pad = [1, 0], kernel_flip}> : !signal, tensor<2x4x2xf32> -> tensor<4x2x32xf32>
  %gained = graph.mul %filtered, %gain : tensor<4x2x32xf32>, tensor<2x1xf32> -> tensor<4x2x32xf32>
  %flat = graph.reshape %gained : tensor<4x2x32xf32> -> !hidden

  // Dropout.
  %seed = graph.read @training.seed : tensor<i64>
  %step = graph.read @training.step : tensor<i64>
  %ratio = graph.constant 0.25 : tensor<f32>
  %zero = graph.constant 0.0 : tensor<f32>
  %noise = graph.random %seed, %step stream 0 : tensor<i64>, tensor<i64> -> !hidden
  %drops = graph.compare lt %noise, %ratio : !hidden, tensor<f32> -> tensor<4x64xi1>
  %h0 = graph.select %drops, %zero, %flat : tensor<4x64xi1>, tensor<f32>, !hidden -> !hidden

  // Two equal dense layers.
  %w1 = graph.read @w1 : !dense
  %z1 = graph.matmul %h0, %w1 : !hidden, !dense -> !hidden
  %h1 = graph.tanh %z1 : !hidden
  %w2 = graph.read @w2 : !dense
  %z2 = graph.matmul %h1, %w2 : !hidden, !dense -> !hidden
  %y = graph.tanh %z2 : !hidden
  exchange.host_store "y", %y : !hidden
  return
}

// The main path has the prefix CHECK.
// DEFINE: %{own} = own="mixed@remote+io=on-demand+load_tiles=io+gap=0 w1@remote"
// DEFINE: %{locations} = optimizer_state="sharded+min_sharded_elements=4096" %{own} io_tiles=true
// DEFINE: %{loss} = graph-select-loss{loss=mse},graph-choose-trainables{freeze="stem*"},graph-widen-trainables,graph-freeze
// DEFINE: %{sgd} = graph-add-optimizer{optimizer=sgd momentum=0.5}

// DEFINE: %{pure} = graph-check-ambiguity,graph-functionalize,graph-annotate-locations{%{own}}
// DEFINE: %{canonical} = graph-weigh-loss,graph-share-loss,graph-simplify,graph-recognize,graph-integer-layers,graph-fold-dequantize,graph-recognize-attention,graph-fold-trained-scales{parts=2},graph-find-exact-weights
// DEFINE: %{normalize} = %{pure},%{loss},%{canonical},graph-assign-phases{phases=2 stages=2},graph-place

// DEFINE: %{gradients} = graph-serialize-batch{method=unroll-static},graph-differentiate{fetch=filter},graph-decompose,graph-decompose-conv,graph-simplify
// DEFINE: %{backward} = graph-order-micro-batches,graph-recompute{cheap=true},graph-mirror-phases{phases=2},graph-reduce{small=4096}
// DEFINE: %{differentiate} = %{gradients},%{backward},%{sgd},graph-expand-random,graph-copy-between-devices,graph-fold-scales

// DEFINE: %{transfers} = graph-locate{%{locations}},graph-stream-variables,graph-shard{%{locations}},graph-stream-activations
// DEFINE: %{schedule} = graph-copy-through-io-tiles,graph-schedule-phases,graph-overlap-transfers{on=compute}
// DEFINE: %{budget} = graph-sink-weights,graph-split-tensors{elements=2048},graph-fit-variables{bytes=0}
// DEFINE: %{stream} = graph-order-phases{stages=2},%{transfers},%{schedule},%{budget}

// DEFINE: %{weights} = graph-spread-taps,graph-winograd,graph-narrow-weights,graph-pack-weights,graph-hoist-invariants
// DEFINE: %{fusion} = graph-expand-dequantize,graph-fuse-elementwise,graph-fuse-epilogues,graph-fuse-attention
// DEFINE: %{spills} = graph-fit-scratch{bytes=73728},graph-merge-exchanges,graph-assign-rows
// DEFINE: %{optimize} = %{weights},%{fusion},%{spills},graph-outline,graph-inplace

// DEFINE: %{graph} = %{normalize},%{differentiate},%{stream},%{optimize}
// DEFINE: %{lower} = graph-legalize,graph-advance-preloads,graph-bufferize,tile-outline-calls,tile-insert-waits,tile-merge-products,tile-allocate

// The IR after the last pass gets no heading, so `dce` ends each list. Verifying after each pass
// is left to the command at the end of this file.
// RUN: abele-opt %s --mlir-print-local-scope --disable-verify --print-between-passes -p '%{graph},%{lower},dce' | filecheck %s

// The branch DECODE follows a decoder's step, which has a file of its own.
// RUN: abele-opt %S/../passes/decoding/cache_in_place.mlir --split-input-file --verify-diagnostics --mlir-print-local-scope --print-between-passes -p 'graph-bind-step{tokens=tokens},graph-cache-in-place,graph-batch-tokens{tokens=4},graph-simplify,dce' | filecheck %s --check-prefix DECODE

// The branch LOOP is a plainer step, whose batch is cut last. The branch IPU lowers for a chip.
// RUN: abele-opt %s --mlir-print-local-scope --print-between-passes -p 'graph-functionalize,%{loss},graph-differentiate,%{sgd},graph-expand-random,graph-fold-scales,graph-serialize-step{method=loop},dce' | filecheck %s --check-prefix LOOP
// RUN: abele-opt %s --disable-verify -p '%{graph}' | abele-opt --mlir-print-local-scope --print-between-passes -p 'tile-set-chip{ipus=2 io_tiles=32},lower-to-tile,tile-allocate,tile-map,tile-estimate,dce' | filecheck %s --check-prefix IPU
// The branch BF16 has mixed precision.
// RUN: abele-opt %s --mlir-print-local-scope --print-between-passes -p 'graph-functionalize,%{loss},graph-differentiate,graph-round-to-bf16,dce' | filecheck %s --check-prefix BF16
// An adapter is loaded or new, and then trains in place of the weights.
// RUN: python %S/../frontend/write_adapter.py %t.adapter w1.lora_A.weight=2x64 w1.lora_B.weight=64x2
// RUN: abele-opt %s --print-between-passes -p 'graph-functionalize,graph-load-adapter{path="%t.adapter"},dce' | filecheck %s --check-prefix PEFT
// RUN: abele-opt %s --print-between-passes -p 'graph-functionalize,graph-select-loss{loss=mse},graph-add-lora{targets=w2},dce' | filecheck %s --check-prefix LORA

// ==== Normalize ====

// Only the ReLU reads the tensor that it overwrites, so the program is accepted as it is.
// CHECK-LABEL: IR after graph-check-ambiguity:
// CHECK:      %scaled = graph.mul %edges, %stem_scale
// CHECK-NEXT: %active = graph.relu %scaled inplace 0

// The ReLU gives a new value, which its users read.
// CHECK-LABEL: IR after graph-functionalize:
// CHECK:      %active = graph.relu %scaled : tensor<4x4x32xf32>
// CHECK-NEXT: graph.transpose %active

// The factors of `w1` lie in the adapter's file.
// PEFT-LABEL: IR after graph-load-adapter:
// PEFT: graph.variable @w1.lora_A.weight : tensor<2x64xf32> = #graph.file

// The two tensors that the user named get their locations, which outlive names.
// CHECK-LABEL: IR after graph-annotate-locations:
// CHECK: graph.variable @w1 {{.*}} {location = #graph.location<"remote">}
// CHECK: %mixed = graph.matmul {{.*}} location = #graph.location<"remote+io=on-demand+load_tiles=io+gap=0">

// The output `y` gives way to its mean squared error from a new input.
// CHECK-LABEL: IR after graph-select-loss:
// CHECK:      %labels = exchange.host_load "labels"
// CHECK:      %[[ERROR:.+]] = graph.sub %y, %labels
// CHECK-NEXT: %[[SQUARE:.+]] = graph.mul %[[ERROR]], %[[ERROR]]
// CHECK-NEXT: %[[MEAN:.+]] = graph.reduce mean %[[SQUARE]] [0, 1]
// CHECK-NEXT: %loss = graph.reshape %[[MEAN]]
// CHECK-NEXT: exchange.host_store "loss", %loss

// A decoder's step takes one token.
// DECODE-LABEL: IR after graph-bind-step:
// DECODE: exchange.host_load "tokens" : tensor<1xi64>

// `w2` gets a pair of thin factors, of which the second starts from zero.
// LORA-LABEL: IR after graph-add-lora:
// LORA:      graph.variable @w2.lora_A.weight : tensor<8x64xf32> = #graph.uniform
// LORA-NEXT: graph.variable @w2.lora_B.weight : tensor<64x8xf32> = #graph.literal<0.0 : f32>

// All weights train but the stem's, which the user froze.
// CHECK-LABEL: IR after graph-choose-trainables:
// CHECK:      graph.variable @stem :
// CHECK-NEXT: graph.variable @stem_scale
// CHECK-NEXT: graph.variable trainable @filter
// CHECK-NEXT: graph.variable trainable @gain
// CHECK-NEXT: graph.variable trainable @w1
// CHECK-NEXT: graph.variable trainable @w2

// The weights are f32 already, so none is widened.
// CHECK-LABEL: IR after graph-widen-trainables:
// CHECK:      graph.variable trainable @w1 : tensor<{{.*}}xf32>

// The stem's kernel is frozen, and its scale is small enough to become a constant.
// CHECK-LABEL: IR after graph-freeze:
// CHECK:      graph.variable frozen @stem :
// CHECK-NEXT: graph.variable trainable @filter
// CHECK:      %stem_scale = graph.constant [0.5, -0.25, 0.75, -1.0]

// If steps were accumulated, this one would count by the elements of its mean.
// CHECK-LABEL: IR after graph-weigh-loss:
// CHECK: exchange.host_store "loss.weight"

// Each replica gets its own dropout, and weighs its mean by its share of all the elements.
// CHECK-LABEL: IR after graph-share-loss:
// CHECK:      %[[SEED:.+]] = graph.add %seed,
// CHECK-NEXT: %noise = graph.random %[[SEED]], %step
// CHECK:      %[[COUNT:.+]] = exchange.all_reduce %{{.+}} over 2 : tensor<i64>
// CHECK-NEXT: %[[ALL:.+]] = graph.cast %[[COUNT]]
// CHECK-NEXT: %[[SHARE:.+]] = graph.div %{{.+}}, %[[ALL]]
// CHECK-NEXT: graph.mul %{{.+}}, %[[SHARE]]

// The matmul absorbs the transpose.
// CHECK-LABEL: IR after graph-simplify:
// CHECK:      %active = graph.relu
// CHECK-NEXT: %scores = graph.matmul %active, %active transpose_rhs

// Five ops are one softmax.
// CHECK-LABEL: IR after graph-recognize:
// CHECK:      %scores = graph.matmul
// CHECK-NEXT: %shares = graph.softmax %scores axis 2
// CHECK-NEXT: %mixed = graph.matmul %shares, %active

// Its past becomes variables, and then it takes four tokens and gives the logits of one.
// DECODE-LABEL: IR after graph-cache-in-place:
// DECODE: graph.append keys @past.key
// DECODE-LABEL: IR after graph-batch-tokens:
// DECODE: graph.cached_attention {{.*}} -> tensor<4x1x2x8xf32>
// DECODE-LABEL: IR after graph-simplify:
// DECODE: exchange.host_store "logits", %{{.+}} : tensor<1x16xf32>

// The next two have nothing to do, as no tensor is quantised.
// CHECK-LABEL: IR after graph-integer-layers:
// CHECK-NOT: xi32
// CHECK-LABEL: IR after graph-fold-dequantize:
// CHECK-NOT: graph.quantized_matmul

// The last matmul has a location of its own, so the three ops stay apart.
// CHECK-LABEL: IR after graph-recognize-attention:
// CHECK:      %shares = graph.softmax

// Each scale moves from a convolution's result to its kernel, which is the smaller tensor.
// CHECK-LABEL: IR after graph-fold-trained-scales:
// CHECK:      %[[STEM:.+]] = graph.mul %stem,
// CHECK-NEXT: %scaled = graph.conv %x, %[[STEM]]
// CHECK:      %[[GAIN:.+]] = graph.reshape %gain
// CHECK-NEXT: %[[KERNEL:.+]] = graph.mul %filter, %[[GAIN]]
// CHECK-NEXT: %gained = graph.conv %mixed, %[[KERNEL]]

// There is nothing to do, as no frozen weight is large or lies in a file.
// CHECK-LABEL: IR after graph-find-exact-weights:
// CHECK-NOT: fits_bf16

// Phase 1 starts at the dense layers, which hold most of the weights. A read has no device yet.
// CHECK-LABEL: IR after graph-assign-phases:
// CHECK: %filter = graph.read @filter {placement = #graph.placement<phase = 0>}
// CHECK: %gained = graph.conv {{.*}}<phase = 0, device = 0>
// CHECK: %z1 = graph.matmul {{.*}}<phase = 1, device = 1>

// Inputs and reads take the device of their users.
// CHECK-LABEL: IR after graph-place:
// CHECK: %x = exchange.host_load "x" {{.*}}<phase = 0, device = 0>
// CHECK: %filter = graph.read @filter {{.*}}<phase = 0, device = 0>
// CHECK: %w1 = graph.read @w1 {{.*}}<phase = 1, device = 1>

// ==== Differentiate ====

// Each phase is cloned for the two halves of the batch, which are joined between the phases.
// CHECK-LABEL: IR after graph-serialize-batch:
// CHECK:      %[[X0:.+]] = graph.slice %x from [0, 0, 0] {{.*}} -> tensor<2x6x34xf32>
// CHECK-NEXT: graph.conv %[[X0]], {{.*}}micro_batch = 0>
// CHECK:      %[[X1:.+]] = graph.slice %x from [2, 0, 0] {{.*}} -> tensor<2x6x34xf32>
// CHECK-NEXT: graph.conv %[[X1]], {{.*}}micro_batch = 1>
// CHECK:      %[[H0:.+]] = graph.concat %h0, %h0_1 axis 0
// CHECK:      graph.slice %[[H0]] from [0, 0] {{.*}}<phase = 1, device = 1, micro_batch = 0>

// The backward ops follow the loss, and each micro-batch adds its share to a weight's gradient.
// CHECK-LABEL: IR after graph-differentiate:
// CHECK:      %d_h1 = graph.matmul %d_z2, %w2 transpose_rhs {{.*}} backward}
// CHECK-NEXT: %[[SHARE:.+]] = graph.matmul %h1, %d_z2 transpose_lhs
// CHECK-NEXT: %[[START:.+]] = graph.init for sum
// CHECK-NEXT: %[[SUM:.+]] = graph.add %[[START]], %[[SHARE]]
// CHECK:      %d_w2 = graph.add %[[SUM]], {{.*}}micro_batch = 1>
// CHECK:      graph.gradient @w2, %d_w2

// Only a plugin's op has a decomposition, so the flipped convolution is still whole.
// CHECK-LABEL: IR after graph-decompose:
// CHECK: %gained = graph.conv {{.*}}flip

// The flip of the kernel becomes a slice with a step of -1, as do the flips in its gradient.
// CHECK-LABEL: IR after graph-decompose-conv:
// CHECK:      %[[FLIPPED:.+]] = graph.slice %{{.+}} from [0, 0, 1] by [1, 1, -1]
// CHECK-NEXT: %gained = graph.conv %mixed, %[[FLIPPED]] window<{pad = [1, 0]}>
// CHECK-NOT:  flip

// The loss's own gradient, a factor of 1, goes, and the mean's division by 128 is a product.
// CHECK-LABEL: IR after graph-simplify:
// CHECK-NOT:  %d_loss
// CHECK:      %[[RECIPROCAL:.+]] = graph.constant 0.0078125
// CHECK-NEXT: graph.mul %{{.+}}, %[[RECIPROCAL]] {{.*}} backward}

// In phase 1, the first micro-batch does its backward work before the second one starts.
// CHECK-LABEL: IR after graph-order-micro-batches:
// CHECK: %z1 = graph.matmul {{.*}}micro_batch = 0>
// CHECK: %d_z1 = graph.mul {{.*}}micro_batch = 0>, backward}
// CHECK: %z1_1 = graph.matmul {{.*}}micro_batch = 1>
// CHECK: %d_z1_1 = graph.mul {{.*}}micro_batch = 1>, backward}

// With `precision`, the dense layers and their gradients take bf16 operands.
// BF16-LABEL: IR after graph-round-to-bf16:
// BF16: graph.matmul {{.*}} tensor<4x64xbf16>, tensor<64x64xbf16> -> tensor<4x64xf32>
// BF16: graph.matmul {{.*}} {backward} : tensor<4x64xbf16>, tensor<4x64xbf16> -> tensor<64x64xf32>

// The error is cheap to compute again from `y`, which the gradient of tanh keeps anyway.
// CHECK-LABEL: IR after graph-recompute:
// CHECK:      %[[LABELS:.+]] = graph.slice %labels {{.*}} recomputed
// CHECK-NEXT: %[[ERROR:.+]] = graph.sub %y, %[[LABELS]] {{.*}} recomputed
// CHECK-NEXT: graph.mul %{{.+}}, %[[ERROR]] {{.*}} backward}

// The gradients of phase 1 stay there, and those of phase 0 move to phase 2.
// CHECK-LABEL: IR after graph-mirror-phases:
// CHECK: graph.gradient @w1, {{.*}}<phase = 1, device = 1>
// CHECK: graph.gradient @filter, {{.*}}<phase = 2, device = 0>

// Gradients are summed over the replicas: a large one alone, and the two small ones together.
// CHECK-LABEL: IR after graph-reduce:
// CHECK:      %[[SUM:.+]] = exchange.all_reduce %d_w2 over 2
// CHECK:      graph.gradient @w2, %[[SUM]]
// CHECK:      %[[BUCKET:.+]] = graph.concat {{.*}} : tensor<2xf32>, tensor<16xf32> -> tensor<18xf32>
// CHECK-NEXT: exchange.all_reduce %[[BUCKET]] over 2

// Each gradient becomes an update of a velocity and a weight, which holds if the loss is finite.
// CHECK-LABEL: IR after graph-add-optimizer:
// CHECK:      graph.variable mutable @optimizer.velocity.w2 : tensor<64x64xf32>
// CHECK:      %[[OLD:.+]] = graph.read @w2 {{.*}} update}
// CHECK:      %[[NEW:.+]] = graph.sub %[[OLD]],
// CHECK-NEXT: %[[KEPT:.+]] = graph.select %loss_is_finite, %[[NEW]], %[[OLD]]
// CHECK-NEXT: graph.assign @optimizer.velocity.w2,
// CHECK-NEXT: graph.assign @w2, %[[KEPT]]

// Dropout's noise becomes a hash of a key for each row and a key for each column.
// LOOP-LABEL: IR after graph-expand-random:
// LOOP:      graph.xor {{.*}} : tensor<4x1xui32>, tensor<64xui32> -> tensor<4x64xui32>
// LOOP:      %noise = graph.mul
// LOOP-NEXT: %drops = graph.compare lt %noise, %ratio
// On the main path there is nothing to do, as the noise was expanded to be cut with the batch.
// CHECK-LABEL: IR after graph-expand-random:
// CHECK-NOT: graph.random
// CHECK:     %noise = graph.mul {{.*}} -> tensor<2x64xf32>

// The activation crosses to device 1, and its gradient comes back.
// CHECK-LABEL: IR after graph-copy-between-devices:
// CHECK: %[[THERE:.+]] = exchange.device_copy %h0_{{[0-9]+}} to 1
// CHECK: graph.slice %[[THERE]] {{.*}}device = 1
// CHECK: %[[BACK:.+]] = exchange.device_copy %d_h0 to 0
// CHECK: graph.slice %[[BACK]] {{.*}}device = 0

// The fixed scale moves into the frozen kernel, and the trained one is left alone.
// LOOP-LABEL: IR after graph-fold-scales:
// LOOP:      %[[STEM:.+]] = graph.mul %stem,
// LOOP-NEXT: %scaled = graph.conv %x, %[[STEM]]
// LOOP:      %gained = graph.mul %filtered, %gain
// On the main path there is nothing to do, as both scales are in the kernels already.
// CHECK-LABEL: IR after graph-fold-scales:
// CHECK:      %scaled = graph.conv
// CHECK-NEXT: %active = graph.relu %scaled

// One loop runs forward and backward work and carries the gradients, and the updates follow it.
// LOOP-LABEL: IR after graph-serialize-step:
// LOOP: %d_w2, %d_w1, {{.*}} = scf.for %micro_batch =
// LOOP:   %z2 = graph.matmul %h1, %w2 : tensor<2x64xf32>
// LOOP:   %[[SHARE:.+]] = graph.matmul %h1, %d_z2 transpose_lhs
// LOOP:   graph.add %{{.+}}, %[[SHARE]]
// LOOP:   scf.yield
// LOOP: graph.assign @w2,

// ==== Stream ====

// Each op gets a slot in its phase, and the count of steps waits for the last gradient's check.
// CHECK-LABEL: IR after graph-order-phases:
// CHECK: %scaled = graph.conv {{.*}}<phase = 0, {{.*}} slot = compute>
// CHECK: exchange.device_copy {{.*}}<phase = 0, slot = copy>
// CHECK: graph.assign @filter, {{.*}}<phase = 2, device = 0, slot = optimizer>
// CHECK: graph.assign @training.step, {{.*}}<phase = 2, slot = optimizer>

// The location of `w1` is completed with the default for weights, which is to preload them.
// CHECK-LABEL: IR after graph-locate:
// CHECK:      @w1 : {{.*}} {speculative, location = #graph.location<"remote+io=preload">}
// CHECK-NEXT: @w2 : tensor<64x64xf32> = #graph.literal<0.03125 : f32> {speculative}

// One load of `w1`, tagged a phase early, serves both micro-batches and the update.
// CHECK-LABEL: IR after graph-stream-variables:
// CHECK: graph.variable trainable remote @w1
// CHECK: %[[W1:.+]] = exchange.load @w1 {{.*}}<phase = 0, device = 1, slot = load>
// CHECK: %z1 = graph.matmul %{{.+}}, %[[W1]]
// CHECK: %z1_1 = graph.matmul %{{.+}}, %[[W1]]
// CHECK: %[[NEW:.+]] = graph.select %loss_is_finite, %{{.+}}, %[[W1]] {
// CHECK: exchange.store %[[NEW]] to @w1 {{.*}}<phase = 1, device = 1, slot = store>

// A replica holds half of the velocity, gets that half of the gradient, and updates half of `w2`.
// CHECK-LABEL: IR after graph-shard:
// CHECK:      @optimizer.velocity.w2 : tensor<2048xf32> {{.*}} shard_of<[64, 64], 2>
// CHECK:      %[[HALF:.+]] = exchange.reduce_scatter %d_w2 over 2 {{.*}} -> tensor<2048xf32>
// CHECK:      graph.add %{{.+}}, %[[HALF]] {{.*}} update}
// CHECK:      %[[WHOLE:.+]] = exchange.all_gather {{.*}} : tensor<2048xf32> -> tensor<64x64xf32>
// CHECK-NEXT: graph.assign @w2, %[[WHOLE]]

// `mixed` is stored after its use in phase 0, and loaded for the filter's gradient in phase 2.
// CHECK-LABEL: IR after graph-stream-activations:
// CHECK:      exchange.buffer @spill.0 rows 1 : tensor<2x4x32xf32>
// CHECK:      %gained = graph.conv %mixed,
// CHECK-NEXT: exchange.store %mixed to @spill.0 {{.*}}<phase = 0,
// CHECK:      %[[LOADED:.+]] = exchange.load @spill.0 {{.*}}<phase = 2,
// CHECK-NEXT: graph.transpose %[[LOADED]]

// Those transfers are on the IO tiles, so a copy leads to the store and another from the load.
// CHECK-LABEL: IR after graph-copy-through-io-tiles:
// CHECK:      %[[OUT:.+]] = exchange.io_copy %mixed {{.*}}tiles = io>
// CHECK-NEXT: exchange.store %[[OUT]] to @spill.0
// CHECK:      %[[LOADED:.+]] = exchange.load @spill.0 {{.*}}tiles = io>
// CHECK-NEXT: %[[IN:.+]] = exchange.io_copy %[[LOADED]]
// CHECK-NEXT: graph.transpose %[[IN]]

// The load of `w1` moves from its first user to its slot, between the work and the copy of phase 0.
// CHECK-LABEL: IR after graph-schedule-phases:
// CHECK:      %[[H0:.+]] = graph.concat %h0, %h0_1 {{.*}} slot = compute>
// CHECK-NEXT: %w1 = exchange.load @w1 {{.*}} slot = load>
// CHECK-NEXT: exchange.device_copy %[[H0]] to 1 {{.*}} slot = copy>

// In phase 2, the second micro-batch's load starts before the first one computes.
// CHECK-LABEL: IR after graph-overlap-transfers:
// CHECK: exchange.load @spill.0 {{.*}}micro_batch = 0
// CHECK: %[[NEXT:.+]] = exchange.load @spill.1 {{.*}}micro_batch = 1
// CHECK: graph.conv {{.*}}micro_batch = 0
// CHECK: exchange.io_copy %[[NEXT]]
// CHECK: graph.conv {{.*}}micro_batch = 1

// Each user of `w2` gets a read of its own, so that nothing holds the weight in between.
// CHECK-LABEL: IR after graph-sink-weights:
// CHECK:      %h1 = graph.tanh
// CHECK-NEXT: %[[FORWARD:.+]] = graph.read @w2
// CHECK-NEXT: %z2 = graph.matmul %h1, %[[FORWARD]]
// CHECK:      %[[BACKWARD:.+]] = graph.read @w2
// CHECK-NEXT: %d_h1 = graph.matmul %d_z2, %[[BACKWARD]] transpose_rhs

// The product with `w2` becomes the sum of two products, each with 32 of its rows.
// CHECK-LABEL: IR after graph-split-tensors:
// CHECK:      %[[TOP:.+]] = graph.slice %w2 from [0, 0] {{.*}} -> tensor<32x64xf32>
// CHECK-NEXT: %[[FIRST:.+]] = graph.matmul %{{.+}}, %[[TOP]]
// CHECK:      %[[BOTTOM:.+]] = graph.slice %w2_1 from [32, 0] {{.*}} -> tensor<32x64xf32>
// CHECK-NEXT: %[[SECOND:.+]] = graph.matmul %{{.+}}, %[[BOTTOM]]
// CHECK-NEXT: %z2 = graph.add %[[FIRST]], %[[SECOND]]

// No bytes are left for variables of more than a page, so `w2` is loaded a piece at a time.
// CHECK-LABEL: IR after graph-fit-variables:
// CHECK:      graph.variable trainable @filter
// CHECK:      graph.variable trainable remote @w2
// CHECK:      %[[TOP:.+]] = exchange.load @w2 part 0 {{.*}} : tensor<32x64xf32>
// CHECK-NEXT: graph.matmul %{{.+}}, %[[TOP]]
// CHECK:      %[[BOTTOM:.+]] = exchange.load @w2 part 32
// CHECK-NEXT: graph.matmul %{{.+}}, %[[BOTTOM]]

// ==== Optimize ====

// There is nothing to do, as these convolutions are far too small: the stem keeps its three taps.
// CHECK-LABEL: IR after graph-spread-taps:
// CHECK:      %scaled = graph.conv {{.*}} : tensor<2x6x34xf32>, tensor<4x6x3xf32> -> tensor<2x4x32xf32>
// CHECK-NEXT: %active = graph.relu %scaled

// There is nothing to do, as no kernel is 3 x 3: no window is followed by a tile's size.
// CHECK-LABEL: IR after graph-winograd:
// CHECK: %scaled = graph.conv {{.*}} window<{}> {placement
// CHECK: %gained = graph.conv {{.*}} window<{pad = [1, 0]}> {placement

// There is nothing to do, as no weight is marked.
// CHECK-LABEL: IR after graph-narrow-weights:
// CHECK-NOT: xbf16

// The frozen kernel is laid out in panels for the micro-kernel.
// CHECK-LABEL: IR after graph-pack-weights:
// CHECK:      %[[STEM:.+]] = graph.mul %stem,
// CHECK-NEXT: %[[PACKED:.+]] = graph.pack %[[STEM]] {{.*}} -> tensor<4x6x3xf32, #graph.panels<[2, 1, 0], 1>>
// CHECK-NEXT: %scaled = graph.conv %{{.+}}, %[[PACKED]]

// Scaling and packing it move to an initializer, which runs once.
// CHECK-LABEL: IR after graph-hoist-invariants:
// CHECK:      graph.variable frozen @[[PACKED:stem.pack.[0-9a-f]+]] : {{.*}} = #graph.computed
// CHECK:      %[[KERNEL:.+]] = graph.read @[[PACKED]]
// CHECK-NEXT: %scaled = graph.conv %{{.+}}, %[[KERNEL]]
// CHECK:      func.func private @[[PACKED]].init()
// CHECK:        %[[STEM:.+]] = graph.mul %stem,
// CHECK-NEXT:   graph.pack %[[STEM]]

// There is no dequantisation to spell out.
// CHECK-LABEL: IR after graph-expand-dequantize:
// CHECK: %scaled = graph.conv

// Elementwise ops become bodies of scalar ops: here the sum of the two pieces, and its tanh.
// CHECK-LABEL: IR after graph-fuse-elementwise:
// CHECK:      %y = graph.fused
// CHECK-NEXT: ^bb0(%[[FIRST:[0-9]+]]: f32, %[[SECOND:[0-9]+]]: f32):
// CHECK-NEXT:   %[[SUM:.+]] = arith.addf %[[FIRST]], %[[SECOND]]
// CHECK-NEXT:   %[[TANH:.+]] = math.tanh %[[SUM]]
// CHECK-NEXT:   graph.yield %[[TANH]]

// The ReLU becomes the epilogue of its convolution, and the tanh that of its matmul.
// CHECK-LABEL: IR after graph-fuse-epilogues:
// CHECK:      %active = graph.conv {{.*}} epilogue {
// CHECK:        arith.maximumf
// CHECK:      %h1 = graph.matmul %{{.+}}, %w1 {{.*}} epilogue {
// CHECK-NEXT: ^bb0(%[[PRODUCT:.+]]: f32):
// CHECK-NEXT:   math.tanh %[[PRODUCT]]

// No gradient reads the softmax, so it merges with the matmuls on either side.
// CHECK-LABEL: IR after graph-fuse-attention:
// CHECK:      %[[KEYS:.+]] = graph.transpose %active [0, 2, 1]
// CHECK-NEXT: %mixed = graph.attention %active, %[[KEYS]], %active
// CHECK-NOT:  graph.softmax

// The gradient of `w2` does not fit beside that of `w1`, so it waits on disk to be scattered.
// CHECK-LABEL: IR after graph-fit-scratch:
// CHECK:      exchange.store %d_w2 to @[[SPILL:spill.[0-9]+]] :
// CHECK-NEXT: exchange.wait %d_w2
// CHECK:      %d_w1 = graph.matmul
// CHECK:      %[[LOADED:.+]] = exchange.load @[[SPILL]] :
// CHECK:      exchange.reduce_scatter %[[LOADED]]

// The two stores that end phase 1 become one exchange.
// CHECK-LABEL: IR after graph-merge-exchanges:
// CHECK:      exchange.multi attributes {{.*}} slot = store>
// CHECK-NEXT:   exchange.store %{{.+}} to @optimizer.velocity.w1
// CHECK-NEXT:   exchange.store %{{.+}} to @w1
// CHECK-NEXT:   exchange.yield

// The buffers for the two halves of `mixed` become two rows of one.
// CHECK-LABEL: IR after graph-assign-rows:
// CHECK: exchange.buffer @spill.0 rows 2 : tensor<2x4x32xf32>
// CHECK: exchange.store %{{.+}} to @spill.0 {{.*}}micro_batch = 0
// CHECK: exchange.store %{{.+}} to @spill.0 row 1 {{.*}}micro_batch = 1
// CHECK: exchange.load @spill.0 row 1 {{.*}}micro_batch = 1

// Repeats become functions: one adds to a weight's gradient for both layers and both micro-batches.
// CHECK-LABEL: IR after graph-outline:
// CHECK:      func.func private @[[ADD:outlined[0-9]+]]({{.*}}) -> tensor<64x64xf32>
// CHECK-NEXT:   graph.matmul %0, %1 transpose_lhs with %2
// CHECK:      func.call @[[ADD]](%h1, %d_z2,
// CHECK:      func.call @[[ADD]](%{{.+}}, %d_z1,
// CHECK:      %d_w2 = func.call @[[ADD]](%h1_1, %d_z2_1,
// CHECK:      %d_w1 = func.call @[[ADD]](%{{.+}}, %d_z1_1,

// The gradient of tanh is the last to read `h1`, so it overwrites it.
// CHECK-LABEL: IR after graph-inplace:
// CHECK: func.func @main() attributes {reduced, in_sequence}
// CHECK: %d_z1 = graph.fused %h1, %{{.+}} inplace 0

// ==== Lower ====

// The module names its chip, and the IR is still graph IR.
// IPU-LABEL: IR after tile-set-chip:
// IPU-NEXT: abele.chip = #tile.chip<target = "ipu-mk2", {{.*}} ipus = 2, io_tiles = 32>
// IPU:      graph.attention

// This one pass is the next five, which the main path takes one by one.
// IPU-LABEL: IR after lower-to-tile:
// IPU-NOT: graph.variable
// IPU:     tile.variable remote @w1 : memref<64x64xf32>
// IPU:     tile.start_load "exchange.load" %[[W1:[0-9]+]] from @w1
// IPU:     tile.wait %[[W1]]
// IPU-NOT: graph.call_mark

// Each call is inlined between two marks, so that bufferization sees through it.
// CHECK-LABEL: IR after graph-legalize:
// CHECK:      %w1 = exchange.load @w1
// CHECK:      graph.call_mark begin "outlined{{[0-9]+}}"
// CHECK-NEXT: %h1 = graph.matmul %{{.+}}, %w1
// CHECK:      graph.call_mark end
// CHECK-NOT:  func.call

// The load of `w1` moves ahead of the work of phase 0, which hides its time.
// CHECK-LABEL: IR after graph-advance-preloads:
// CHECK:     %w1 = exchange.load @w1 {{.*}}<phase = 0, device = 1, slot = load>
// CHECK:     graph.attention
// CHECK-NOT: exchange.multi

// Tensors become buffers, slices become views, and the load is only started.
// CHECK-LABEL: IR after graph-bufferize:
// CHECK:      %x = tile.input "x" : memref<4x6x34xf32>
// CHECK:      %[[W1:.+]] = tile.alloc : memref<64x64xf32>
// CHECK-NEXT: tile.start_load "exchange.load" %[[W1]] from @w1
// CHECK:      tile.view %x offset 408
// CHECK:      tile.matmul {{.*}} ins(%{{.+}}, %[[W1]] : memref<2x64xf32>, memref<64x64xf32>) outs(

// The steps between the marks are functions again, which take their results as arguments.
// CHECK-LABEL: IR after tile-outline-calls:
// CHECK:     func.func private @[[LAYER:outlined[0-9]+]](%0: memref<2x64xf32>, %1: memref<64x64xf32>, %2: memref<2x64xf32>)
// CHECK:     tile.start_load "exchange.load" %[[W1:[0-9]+]] from @w1
// CHECK:     tile.call @[[LAYER]](%{{[0-9]+}}, %[[W1]],
// CHECK:     tile.call @[[LAYER]](%{{[0-9]+}}, %[[W1]],
// CHECK-NOT: graph.call_mark

// The load of `w1` is awaited only at the first layer's call, and a collective at its first user.
// CHECK-LABEL: IR after tile-insert-waits:
// CHECK:      tile.start_load "exchange.load" %[[W1:[0-9]+]] from @w1
// CHECK:      tile.start_all_reduce "exchange.all_reduce" %[[COUNT:[0-9]+]] into
// CHECK:      tile.join %[[COUNT]],
// CHECK:      tile.wait %[[W1]] :
// CHECK-NEXT: tile.call @{{.+}}(%{{[0-9]+}}, %[[W1]],

// No two products here share their first factor, so each stays a compute set of its own.
// CHECK-LABEL: IR after tile-merge-products:
// CHECK: tile.matmul

// Each buffer gets an offset, and the two micro-batches' copies of the input get the same one.
// CHECK-LABEL: IR after tile-allocate:
// CHECK: tile.alloc at [[OFFSET:[0-9]+]] : memref<2x34x6xf32>
// CHECK: tile.alloc at [[OFFSET]] : memref<2x34x6xf32>

// Storage in memory is spread over the chip's tiles, and each product is split among them.
// IPU-LABEL: IR after tile-map:
// IPU: tile.variable @filter {{.*}} {speculative, mapping = #tile.mapping<
// IPU: tile.matmul {{.*}} {split = #tile.split<box = [

// All fits on the tiles, and the module says how many cycles a step would take.
// IPU-LABEL: IR after tile-estimate:
// IPU-NEXT: abele.estimate = #tile.estimate<compute = {{[1-9][0-9]*}}, exchange = {{[1-9][0-9]*}},
// IPU-SAME: fullest_tile = {{[1-9][0-9]*}}>

// Last, the numbers: the step runs after each pass, and must give the same loss and the same
// gradient of the filter, which flows through every trained layer. The updates are not compared.
// RUN: abele-opt %s --check-numerics -p '%{graph},%{lower}' -o %t
