"""A generator of kernel source for each codelet."""

from collections.abc import Callable
from typing import Any

from ....dialects import tile
from ..source import Launch
from . import elementwise, indexing, reductions, rows, sliding, suppression
from .attention import backward, cached, forward
from .call import CodeletCall
from .products import blocks, depthwise, gemm, winograd

GENERATORS: dict[type[tile.CodeletOp], Callable[[Any, CodeletCall], Launch | list[Launch]]] = {
    tile.MapOp: elementwise.map_elements,
    tile.IotaOp: elementwise.iota,
    tile.SizesOp: elementwise.sizes,
    tile.GatherOp: indexing.gather,
    tile.GatherPanelsOp: indexing.gather_panels,
    tile.ScatterOp: indexing.scatter,
    tile.ReduceOp: reductions.reduce,
    tile.ExtremesOp: reductions.extremes,
    tile.ScanOp: reductions.scan,
    tile.ArgReduceOp: reductions.arg_reduce,
    tile.ArgSortOp: reductions.arg_sort,
    tile.SuppressOp: suppression.suppress,
    tile.SoftmaxOp: rows.softmax,
    tile.NormalizeOp: rows.normalize,
    tile.MatmulOp: gemm.matmul,
    tile.QuantizedMatmulOp: blocks.quantized_matmul,
    tile.PackBlocksOp: blocks.pack_blocks,
    tile.GatherBlocksOp: blocks.gather_blocks,
    tile.AttentionOp: forward.attention,
    tile.AttentionGradientOp: backward.attention_gradient,
    tile.AppendOp: cached.append,
    tile.CachedAttentionOp: cached.cached_attention,
    tile.MergeAttentionOp: cached.merge_attention,
    tile.ConvOp: gemm.conv,
    tile.WinogradOp: winograd.winograd,
    tile.WinogradGradientOp: winograd.winograd_gradient,
    tile.DepthwiseOp: depthwise.depthwise,
    tile.PoolOp: sliding.pool,
    tile.UnpoolOp: sliding.unpool,
    tile.CrossEntropyOp: rows.cross_entropy,
}
"""A generator that gives several launches has each run at sizes at which the others do not."""
