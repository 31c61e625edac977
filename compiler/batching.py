"""The analysis of whether a model's results on batches of rows join to its result on all rows."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import count

from xdsl.ir import Block

from ..dialects.exchange import HostLoadOp
from ..dialects.names import label_of
from ..dialects.types import is_tensor, shape_of
from ..frontend.mlir.inspection import entry_function
from ..frontend.source import Source
from ..passes.analysis.batch.rows import RowAnalysis
from ..passes.analysis.blocks import outputs_of
from ..passes.canonicalize.simplify import SimplifyPass
from ..passes.decompose import DecomposePass
from ..protocol.feeds import KnownInput, feedable
from ..protocol.request import CompileRequest
from ..protocol.results import BatchingInfo
from ..support.dims import multiple_of, upper
from ..support.errors import Error
from ..support.messages import shape_text
from .pipeline import passes_for, position_of


def batching_info(
    source: Source, request: CompileRequest, batched: Collection[str]
) -> BatchingInfo:
    """What becomes of the rows on the first axis of the inputs `batched`.

    A model that takes any number of rows is also imported for a number that no size in it shares,
    so that no coincidence hides an axis, and one row is no special case.
    """
    if (block := _simplified(source, request)) is None:
        return BatchingInfo({}, {})
    rows = request.shapes[next(iter(batched))][0]
    shapes = {name: shape_of(store.value) for name, store in outputs_of(block).items()}
    tensors = (x for op in block.walk() for x in op.results if is_tensor(x))
    sizes = {multiple_of(size) for x in tensors for size in shape_of(x)}
    other, is_unique = _new_prime(sizes), False
    declared = feedable(source.signature)
    is_fixed = any(isinstance((declared[name].shape or [None])[0], int) for name in batched)
    if not is_fixed and not any(isinstance(request.shapes[name], KnownInput) for name in batched):
        resized = {name: (other, *request.shapes[name][1:]) for name in batched}
        with suppress(Error):
            probe = replace(request, shapes={**request.shapes, **resized})
            block, is_unique = _simplified(source, probe) or block, True
    size = other if is_unique else rows
    loads = (op for op in block.ops if isinstance(op, HostLoadOp) and op.stream_name in batched)
    inputs = (op.result for op in loads)
    found = RowAnalysis(block, inputs, size, is_unique) if upper(size) > 1 else None

    misfits, mixers = dict[str, str](), dict[str, str]()
    for name, store in outputs_of(block).items():
        value, shape = store.value, shapes[name]
        has = f"has shape {shape_text(shape)} for a batch of {rows}"
        if shape[:1] != (rows,):
            misfits[name] = f"{has}, so its first axis does not count rows"
        elif shape_of(value) != (size, *shape[1:]):
            has += f" and {shape_text(shape_of(value))} for one of {size}"
            misfits[name] = f"{has}, so the rows are not on its first axis alone"
        elif found and not is_unique and found.is_misplaced(value):
            misfits[name] = f"{has}, but the rows are not on its first axis alone"
        if found and value in found.mixers:
            mixers[name] = label_of(found.mixers[value])
    return BatchingInfo(misfits, mixers)


def _simplified(source: Source, request: CompileRequest) -> Block | None:
    """The entry block after simplification, unless the source is IR that is past that."""
    passes = passes_for(source, request)
    if (last := position_of(SimplifyPass, passes)) < 0:
        return None
    return entry_function(source.transformed([*passes[: last + 1], DecomposePass()])).body.block


def _new_prime(sizes: Collection[int]) -> int:
    """The least odd prime that divides none of the sizes."""
    primes = (n for n in count(3, 2) if all(n % factor for factor in range(3, n, 2)))
    return next(prime for prime in primes if all(size % prime for size in sizes if size))
