"""A decoder's ragged program gives what onnxruntime gives, one token of one sequence at a time."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers.decoders import (
    LOWEST,
    DecoderGraph,
    Stepper,
    Tiny,
    ragged_feed,
    ragged_module,
    request_for,
)
from onnx import TensorProto, helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16

from abele.compiler.pipeline import graph_passes, passes_for
from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import dtype_of, shape_of
from abele.frontend.onnx.source import OnnxSource
from abele.passes.analysis.variables import variables_of
from abele.support.dims import symbol
from abele.support.errors import Error, OptionError

ONE_LAYER = Tiny(layers=1)
TOKENS, OTHERS = [3, 14, 15, 9, 26, 5, 35, 8, 9], [27, 18, 28]


def ops_of(module, kind):
    return [op for op in module.walk() if isinstance(op, kind)]


def check(model, oracle=None, tolerance=2e-5):
    """Runs two sequences in mixed runs, and returns the program."""
    module, bound = ragged_module(model)
    run, stepper = Interpreter(module, bound).run, Stepper(oracle or model)
    first, second = stepper.logits(TOKENS), stepper.logits(OTHERS)
    assert run(ragged_feed((32, 0, TOKENS[:2]), wanted=[]))["logits"].shape == (0, first.shape[1])
    logits = run(ragged_feed((32, 2, TOKENS[2:8]), (0, 0, OTHERS[:2])))["logits"]
    np.testing.assert_allclose(logits, [*first[2:8], *second[:2]], atol=tolerance)
    logits = run(ragged_feed((0, 2, OTHERS[2:]), (32, 8, TOKENS[8:]), wanted=[1, 0]))["logits"]
    np.testing.assert_allclose(logits, [first[8], second[2]], atol=tolerance)
    return module


def windows(module):
    return [op.window and op.window.value.data for op in ops_of(module, graph.CachedAttentionOp)]


@pytest.mark.parametrize(
    "changes",
    [
        {"layers": 2},
        {"window": 3, "positions": "past", "kv_heads": 1},
        {"embedding": "learned", "positions": "sum", "kv_heads": 4, "prunes_head": True},
        {"embedding": "alibi", "positions": "past", "soft_cap": 2.0, "window": 1},
    ],
    ids=str,
)
def test_each_token_has_its_own_position_and_mask(changes):
    tiny = replace(ONE_LAYER, **changes)
    module = check(tiny.model())
    assert windows(module) == [tiny.window] * tiny.layers
    assert {shape_of(op.new)[1] for op in ops_of(module, graph.AppendOp)} == {tiny.kv_heads}


def test_only_wanted_rows_go_past_the_last_attention():
    module, _ = ragged_module(ONE_LAYER.model())
    ops = [*module.walk()]
    later = ops[ops.index(ops_of(module, graph.CachedAttentionOp)[0]) :]
    rows = [shape_of(op.result)[0] for op in later if isinstance(op, graph.MatmulOp)]
    assert rows == [symbol("wanted", 0, 64)] * 5


def test_the_program_for_one_token_has_the_same_variables():
    source = OnnxSource(ONE_LAYER.model())

    def variables(tokens):
        passes = graph_passes(passes_for(source, request_for(source, tokens, tokens)))
        return {name: op.type for name, op in variables_of(source.transformed(passes)).items()}

    assert variables(1) == variables(None)


class Masked(DecoderGraph):
    """A decoder whose mask is what a function makes of the graph."""

    def __init__(self, mask):
        super().__init__(ONE_LAYER)
        self.make_mask = mask

    def prepare(self):
        super().prepare()
        self.mask = self.make_mask(self)

    def corner(self, table):
        """The rows of the new tokens and the columns of all, as GPT-2 slices its triangle."""
        starts = self.shape(self.Sub(self.total, self.length), 0)
        return self.Slice(table, starts, self.shape(self.total, self.total), [-2, -1])


DISTANCES = np.subtract.outer(np.arange(64), np.arange(64))


def stored_band(g):
    return g.Where(g.corner((DISTANCES >= 0) & (DISTANCES < 4)), 0.0, LOWEST)


def stored_slopes(g):
    table = np.float32(-(0.7 ** np.arange(4))).reshape(4, 1, 1) * np.float32(np.arange(63, -1, -1))
    return g.Slice(table, g.shape(g.Neg(g.total)), [2**62], [2])


def first_key_and_a_band(g):
    keys = g.Range(0, g.total, 1)
    return g.Where(g.Or(g.Equal(keys, 0), g.Greater(keys, g.Sub(g.total, 4))), 0.0, LOWEST)


def chunks(g):
    own = g.Equal(g.Div(g.Range(0, g.total, 1), 4), g.Div(g.Sub(g.total, 1), 4))
    return g.Where(own, 0.0, LOWEST)


def joined_and_scattered(g):
    zeros = g.Concat(g.Expand(0.0, g.shape(g.Sub(g.total, 1))), [0.0], axis=0)
    keys = g.Range(0, g.total, 1)
    band = g.Where(g.Less(keys, g.Sub(g.total, 2)), LOWEST, zeros)
    return g.ScatterND(zeros, g.Unsqueeze(keys, [1]), band)


@pytest.mark.parametrize(
    ("mask", "window"),
    [
        (stored_band, 4),
        (stored_slopes, None),
        (first_key_and_a_band, None),
        (chunks, None),
        (joined_and_scattered, 2),
    ],
)
def test_a_mask_becomes_a_window_only_if_it_hides_all_that_is_further(mask, window):
    assert windows(check(Masked(mask).model())) == [window]


class Standard(DecoderGraph):
    """A decoder on ONNX's own Attention, which guards against rows that are all masked."""

    opsets = (("", 23),)

    def attention(self, x, n):
        widths = {"q": 32, "k": 16, "v": 16}
        inputs = [self.linear(x, name, 32, width) for name, width in widths.items()]
        inputs += [self.mask, "past_key_values.0.key", "past_key_values.0.value"]
        outputs, heads = ["y", "present.0.key", "present.0.value"], {"kv_num_heads": 2}
        node = helper.make_node("Attention", inputs, outputs, is_causal=1, q_num_heads=4, **heads)
        self.nodes.append(node)
        return "y"


def test_the_standard_attention_op_is_found_too():
    assert windows(check(Standard(replace(ONE_LAYER, window=3)).model())) == [3]


class Unbatched(DecoderGraph):
    """A decoder that works on a token's values without the batch's axis."""

    def norm(self, x, name):
        x = self.Reshape(super().norm(x, name), [4, 8])
        order = self.ArgMax(x, axis=0, keepdims=0)
        turned = self.Transpose(self.Softmax(x, axis=0))
        picked = self.Gather(turned, order, axis=1)
        mixed = self.MatMul(
            x, self.Concat(self.Slice(picked, [0], [7], [1]), np.ones((8, 1)), axis=1)
        )
        x = self.ScatterND(
            x, self.Reshape(self.Gather(order, 0), [1, 1]), self.ReduceMean(mixed, [0])
        )
        return self.Reshape(x, [1, 1, 32])


def test_ops_that_have_no_axis_for_tokens_get_one():
    check(Unbatched(ONE_LAYER).model(), tolerance=1e-4)


def test_dynamic_quantisation_stays_within_a_token(tmp_path):
    path = tmp_path / "int8.onnx"
    quantize_dynamic(ONE_LAYER.model(), path, weight_type=QuantType.QUInt8)
    check(path)


def test_a_model_in_f16_has_its_cache_in_f16():
    model = convert_float_to_float16(replace(ONE_LAYER, window=3).model(), max_finite_val=65504)
    module = check(model, tolerance=2e-2)
    assert windows(module) == [3]
    assert {dtype_of(op.new) for op in ops_of(module, graph.AppendOp)} == {np.dtype(np.float16)}


def test_a_merged_export_takes_its_branch_with_a_cache_and_other_inputs_are_filled():
    plain, merged = ONE_LAYER.model(), ONE_LAYER.model()
    g, outputs = merged.graph, [x.name for x in merged.graph.output]
    for node in g.node:
        for names in (node.input, node.output):
            names[:] = [f"{x}.inner" if x in (*outputs, "position_ids") else x for x in names]
    positions = helper.make_node(
        "Add", ["cache_position", "token_type_ids"], ["position_ids.inner"]
    )
    results = [onnx.ValueInfoProto(name=f"{x}.inner") for x in outputs]
    wrong = [helper.make_node("Identity", ["head.weight"], [x.name]) for x in results]
    then, otherwise = (
        helper.make_graph(x, "x", [], results) for x in ([positions, *g.node], wrong)
    )
    del g.node[:]
    g.node.append(
        helper.make_node(
            "If", ["use_cache_branch"], outputs, then_branch=then, else_branch=otherwise
        )
    )
    g.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
    g.input.append(helper.make_tensor_value_info("cache_position", TensorProto.INT64, ["length"]))
    g.input.append(helper.make_tensor_value_info("token_type_ids", TensorProto.INT64, ["b", "n"]))
    check(merged, oracle=plain)


class Evicting(DecoderGraph):
    def cached(self, new, name):
        joined = self.Concat(f"past_key_values.{name}", new, axis=2)
        self.Slice(joined, [-4], [2**62], [2], name=f"present.{name}")
        return joined


class WithSinks(DecoderGraph):
    def Softmax(self, scores, axis):
        joined = self.Concat(scores, np.zeros((1, 4, 1, 1)), axis=axis)
        return self.Slice(self.__getattr__("Softmax")(joined, axis=axis), [0], [-1], [axis])


@pytest.mark.parametrize(
    ("decoder", "context", "message"),
    [
        (Evicting(replace(ONE_LAYER, kv_heads=4)), 64, "no output is the input 'past_key_values"),
        (WithSinks(ONE_LAYER), 64, "'Softmax_.*no softmax over just the past and the new key"),
        (Masked(lambda g: g.corner(np.sin(DISTANCES))), 64, "follows no formula of the positions"),
        (Masked(lambda g: g.corner(np.eye(64)[::-1])), 64, "follows no formula of the positions"),
        (Masked(lambda g: g.constant(LOWEST)), 64, "its mask hides every key"),
        (Masked(stored_band), 128, "give a context of at most 64$"),
        (
            Masked(lambda g: g.Cast("attention_mask", to=99)),
            64,
            "element types; the node is damaged",
        ),
    ],
)
def test_what_cannot_be_proved_is_refused(decoder, context, message):
    with pytest.raises(Error, match=message):
        ragged_module(decoder.model(), context=context)


def test_tokens_are_not_cut_into_micro_batches():
    with pytest.raises(OptionError, match="generation takes no micro_batches"):
        ragged_module(ONE_LAYER.model(), micro_batches=2)
