"""Builds the forward, backward and update passes of a layer as graph IR, and lowers them."""

import warnings
from collections.abc import Collection, Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...compiler.pipeline import passes_for
from ...dialects import graph
from ...dialects.names import node_location
from ...dialects.types import tensor_type
from ...frontend.builder import Builder, ops
from ...frontend.builder.ops.convolution import conv_input_gradient, conv_weight_gradient
from ...frontend.builder.ops.octave import doubled, halved
from ...frontend.builder.tensor import Tensor
from ...frontend.opening import open_source
from ...passes.tile.allocate import AllocatePass
from ...passes.tile.ipu.mapping import MapToTilesPass, SetChipPass
from ...passes.tile.ipu.multi_conv import PlanMultiConvPass
from ...passes.tile.ipu.profile import ChipProfile, EstimatePass
from ...protocol.options import Options
from ...protocol.request import CompileRequest
from ...support.dtypes import FLOAT32
from .layer import BACKWARD, FORWARD, LEARNING_RATE, UPDATE, Layer, Path


@dataclass(frozen=True)
class Device:
    """An IPU, as the options of the passes that map onto it."""

    chip: SetChipPass
    multi_conv: PlanMultiConvPass
    mapping: MapToTilesPass


class _Program:
    """The graph of a layer's passes, in a `Builder`.

    Sums stay floats until they are whole, and so does the pooled input.
    """

    def __init__(self, layer: Layer, phases: Collection[str]):
        self.builder, self._layer = Builder(), layer
        self._weights = {path: self._weight(path) for path in layer.paths}
        with self.builder.in_sequence():
            images = self._images() if FORWARD in phases or UPDATE in phases else {}
            deltas = self._deltas() if BACKWARD in phases or UPDATE in phases else {}
            if FORWARD in phases:
                self._forward(images)
            if BACKWARD in phases:
                self._backward(deltas)
            if UPDATE in phases:
                self._update(images, deltas)

    @contextmanager
    def _labelled(self, label: str) -> Generator[None]:
        """Gives the ops that the block emits this label as their location."""
        block = self.builder.trace.emit.builder.insertion_point.block
        before = block.last_op
        yield
        op = block.last_op
        while op is not None and op is not before:
            op.location, op = node_location(label), op.prev_op

    def _weight(self, path: Path) -> Tensor:
        """A path's weights, as a variable that is bound when the program is loaded.

        A layer that is too large to compile thus takes no memory.
        """
        trace, type = self.builder.trace, tensor_type(path.weight_shape, self._layer.input_type)
        variable = graph.VariableOp(f"w_{path.name}", type, graph.BoundAttr())
        trace.library.body.block.add_op(variable)
        return Tensor(trace, trace.at_top(graph.BorrowOp(variable)))

    def _images(self) -> dict[Path, Tensor]:
        layer, images = self._layer, dict[Path, Tensor]()
        inputs = {n: self.builder.input(n, s, layer.input_type) for n, s in layer.inputs.items()}
        for path in layer.paths:
            with self._labelled("pool"):
                x = inputs[path.source]
                images[path] = halved(x.astype(FLOAT32)) if path.is_pooled else x
        return images

    def _deltas(self) -> dict[Path, Tensor]:
        return {
            path: self.builder.input(f"dz_{path.name}", path.output_shape, self._layer.input_type)
            for path in self._layer.paths
        }

    def _forward(self, images: dict[Path, Tensor]) -> None:
        layer, terms = self._layer, dict[str, list[Tensor]]()
        is_summed = len(layer.inputs) > 1
        for path, weight in self._weights.items():
            with self._labelled(path.label(FORWARD)):
                dtype = FLOAT32 if is_summed else layer.output_type
                y = ops.conv(
                    images[path], weight, groups=layer.groups, window=layer.windows, dtype=dtype
                )
            with self._labelled("upsample"):
                terms.setdefault(path.destination, []).append(
                    doubled(y) if path.is_upsampled else y
                )
        for name, (first, *rest) in terms.items():
            with self._labelled(name):
                self.builder.output(name, sum(rest, first).astype(layer.output_type))

    def _backward(self, deltas: dict[Path, Tensor]) -> None:
        layer = self._layer
        for path, weight in self._weights.items():
            with self._labelled(path.label(BACKWARD)):
                settings = path.input_shape, layer.windows, layer.groups, layer.output_type
                dx = conv_input_gradient(deltas[path], weight, *settings)
                self.builder.output(f"dx_{path.name}", dx)

    def _update(self, images: dict[Path, Tensor], deltas: dict[Path, Tensor]) -> None:
        layer = self._layer
        for path, weight in self._weights.items():
            with self._labelled(path.label(UPDATE)):
                settings = path.weight_shape, layer.windows, layer.groups, FLOAT32
                dw = conv_weight_gradient(images[path], deltas[path], *settings)
            with self._labelled(f"update w_{path.name}"):
                updated = weight.astype(FLOAT32) - dw * LEARNING_RATE
                ops.copy_(weight, updated.astype(weight.dtype))


def lower_for_host(layer: Layer, phases: Collection[str]) -> ModuleOp:
    source = open_source(_Program(layer, phases).builder)
    return source.transformed(passes_for(source, CompileRequest({}, Options(outline=False))))


def map_onto(device: Device, layer: Layer, phases: Collection[str]) -> tuple[ModuleOp, ChipProfile]:
    """Lowers a layer to mapped tile IR, which may still overfill a tile, with its profile.

    A parallel plan that overfills one is replaced by a serial plan.
    """
    source = open_source(_Program(layer, phases).builder)
    # An epilogue that adds one path to another would make it wait for that one.
    options = Options(target="ipu-mk2", fuse=False, outline=False)
    multi_conv = replace(device.multi_conv, groups=tuple(phases))
    stand_ins: dict[type[ModulePass], list[ModulePass]] = {
        SetChipPass: [device.chip],
        AllocatePass: [multi_conv, AllocatePass()],
        MapToTilesPass: [device.mapping],
        EstimatePass: [],
    }
    passes = passes_for(source, CompileRequest({}, options))
    module = source.transformed([x for item in passes for x in stand_ins.get(type(item), [item])])
    profile = ChipProfile(module)
    if profile.fits or multi_conv.plan_type == "serial":
        return module, profile
    warnings.warn("no parallel plan fits the tiles; planning serially", stacklevel=2)
    return map_onto(
        replace(device, multi_conv=replace(multi_conv, plan_type="serial")), layer, phases
    )
