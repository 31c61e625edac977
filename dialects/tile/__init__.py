"""The `tile` dialect: a program as steps on strided views of memory, in the manner of Poplar."""

from xdsl.ir import Dialect

from .storage import VariableOp, StorageOp, StateOp, StreamOp, InputOp, OutputOp, AllocOp, ViewOp, ALIGNMENT, layout_of, memref_type, swept, check_memref
from .compute import CodeletOp, ComputeSetOp, CopyOp
from .nests import PointwiseOp, MapOp, IotaOp, ReduceOp, GatherOp, ScatterOp, RowsOp, SoftmaxOp, NormalizeOp, ScanOp, RankingOp, ArgReduceOp, ArgSortOp
from .linear import ProductOp, GemmOp, MatmulOp, SlidingOp, ConvOp, DepthwiseOp, PoolOp
from .control import RepeatOp, IfOp, CallOp

Tile = Dialect("tile", [VariableOp, StateOp, InputOp, OutputOp, AllocOp, ViewOp, ComputeSetOp, CopyOp, MapOp, IotaOp, ReduceOp, GatherOp, ScatterOp, SoftmaxOp, NormalizeOp, ScanOp, ArgReduceOp, ArgSortOp, MatmulOp, ConvOp, DepthwiseOp, PoolOp, RepeatOp, IfOp, CallOp])

__all__ = ['ALIGNMENT', 'AllocOp', 'ArgReduceOp', 'ArgSortOp', 'CallOp', 'CodeletOp', 'ComputeSetOp', 'ConvOp', 'CopyOp', 'DepthwiseOp', 'GatherOp', 'GemmOp', 'IfOp', 'InputOp', 'IotaOp', 'MapOp', 'MatmulOp', 'NormalizeOp', 'OutputOp', 'PointwiseOp', 'PoolOp', 'ProductOp', 'RankingOp', 'ReduceOp', 'RepeatOp', 'RowsOp', 'ScanOp', 'ScatterOp', 'SlidingOp', 'SoftmaxOp', 'StateOp', 'StorageOp', 'StreamOp', 'Tile', 'VariableOp', 'ViewOp', 'check_memref', 'layout_of', 'memref_type', 'swept']
