"""`--report-plan`: each path's shapes, and how each of its passes is divided."""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp

from ...dialects import tile
from ...dialects.module import entry_of
from ...dialects.names import from_ir
from ...passes.tile.ipu.exchange import splits_of
from ...passes.tile.ipu.rates import method_of
from ...support.chips import Chip
from ...support.dims import Size
from ..reports.chip import ESTIMATES, chip_text, range_text
from .layer import BACKWARD, FORWARD, UPDATE, Layer, Path

_TITLES = {FORWARD: "Forward", BACKWARD: "Backward", UPDATE: "WU"}
_OPERANDS = {
    FORWARD: [],
    BACKWARD: ["the delta is the input, and the weights' channels swap"],
    UPDATE: ["the delta is the kernel, and batch and input channels swap"],
}


def _braced(sizes: Sequence[Size]) -> str:
    return f"{{{','.join(map(str, sizes))}}}"


def plan_lines(layer: Layer, phases: Sequence[str], module: ModuleOp) -> Iterator[str]:
    chip, main = tile.ChipAttr.on(module), entry_of(module)
    assert main is not None
    products: dict[str, list[tile.CodeletOp]] = {}
    kinds = dict.fromkeys(phases, "serial")
    for step in (op for op in main.walk() if isinstance(op, tile.ComputeSetOp)):
        for op in (op for op in step.codelets if op.flops):
            share = tile.ShareAttr.on(op)
            products.setdefault(share.path if share else from_ir(step.label), []).append(op)
        if len(step.codelets) > 1:
            kinds[from_ir(step.label)] = "parallel"
    if chip is None:
        yield "Target: the host, where the paths run in turn, each on all threads"
    else:
        yield f"Target: {chip_text(chip)}"
        yield f"Cycles are {ESTIMATES}."
        yield f"Plan type: {', '.join(f'{phase} {kind}' for phase, kind in kinds.items())}"
    for path in layer.paths:
        yield ""
        yield from _parameters(layer, path)
        for phase in phases:
            yield f"{_TITLES[phase]} plan:"
            yield from _plan(layer, path, phase, products.get(path.label(phase), []), chip)
            yield f"{_TITLES[phase]} FLOPs: {path.flops}"
    total, plain = sum(path.flops for path in layer.paths), layer.plain_flops
    share = f", {total / plain:.1%} of those with no low channels" if plain else ""
    yield from ("", f"Each pass takes {total} floating-point operations in all{share}.")


def _parameters(layer: Layer, path: Path) -> Iterator[str]:
    def image(shape: Sequence[Size]) -> str:
        return f"{shape[1] // layer.groups}x{_braced(shape[2:])}"

    yield f"Convolution parameters for path {path.name.upper()}:"
    yield f" Batch size: {layer.batch}"
    yield f" Kernel: {_braced(layer.kernel)}"
    yield f" Stride: {_braced([window.stride for window in layer.windows])}"
    yield f" Padding Lower: {_braced([window.pad[0] for window in layer.windows])}"
    yield f" Padding Upper: {_braced([window.pad[1] for window in layer.windows])}"
    yield f" Groups: {layer.groups}"
    yield f" Input: {image(path.input_shape)}"
    yield f" Output: {image(path.output_shape)}"


def _rewrites(codelets: Sequence[tile.CodeletOp], channels: int) -> Iterator[str]:
    """The names of the rewrites that turned a convolution into these codelets.

    `channels` is the number that the pass sums over, in one group.
    """
    if any(isinstance(op, tile.WinogradCodeletOp) for op in codelets):
        yield "Winograd's method"
        return
    if len(codelets) > 1:
        yield f"cut into {len(codelets)} steps"
    if any(isinstance(op, tile.MatmulOp) for op in codelets):
        yield "axes flattened into a matrix product"
    if any(isinstance(op, tile.ConvOp) and op.depth > channels for op in codelets):
        yield "a kernel axis expanded into input channels"
    if any(isinstance(op, tile.DepthwiseOp) for op in codelets):
        yield "groups merged into channels"


def _plan(
    layer: Layer, path: Path, phase: str, codelets: Sequence[tile.CodeletOp], chip: Chip | None
) -> Iterator[str]:
    if not codelets:
        yield " Nothing is left to plan: no sums of products remain."
        return
    outputs, inputs, *_ = path.weight_shape
    channels = {FORWARD: inputs, BACKWARD: outputs // layer.groups, UPDATE: layer.batch}[phase]
    yield f" Rewrites: {'; '.join([*_OPERANDS[phase], *_rewrites(codelets, channels)]) or 'none'}"
    yield " Partial type: float"
    for op in codelets:
        if chip is None:
            box = _braced(op.vertex.get_values()) if op.vertex else "auto"
            yield f" {op.name}: {op.vertex_count} vertices of {box} in {_braced(op.space)}"
        else:
            yield from _split(op, chip)


def _split(op: tile.CodeletOp, chip: Chip) -> Iterator[str]:
    splits, tiles = splits_of(op, op.name)

    def factors(counts: Sequence[Size], unit: int = 1) -> str:
        pairs = zip(splits.work.loops, counts, strict=True)
        return ", ".join(f"{loop.name} {n}" for loop, n in pairs if n > unit) or "none"

    yield f" {op.name} over {factors(splits.work.sizes, unit=0)}"
    yield f"  Method: {method_of(splits.work, splits.box, chip)}"
    yield f"  First tile: {tiles.start}"
    yield f"  Tile count: {len(tiles)} (tiles {range_text(tiles)})"
    yield f"  Split: {factors(splits.parts[:, 0].tolist())}"
    yield f"  Serial split: {factors(splits.rounds[:, 0].tolist())}"
    yield f"  Grain sizes: {factors([loop.grain for loop in splits.work.loops])}"
    if (copies := int(splits.copies[0])) > 1:
        yield f"  Reduction: of {copies} partial sums for each result"
    yield f"  Estimated cycles: {round(float(splits.cycles(chip)[0]))}"
    yield f"  Temporary bytes: {int(splits.temporary_bytes()[0])} on a tile, at most"
