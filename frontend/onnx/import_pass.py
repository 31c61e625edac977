"""The pass that turns an ONNX model into a module."""

import warnings
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from ...dialects.exchange import HostLoadOp, HostStoreOp
from ...dialects.graph import ConstantOp
from ...dialects.graph.expr import Expr
from ...dialects.module import record_pass, take_source
from ...dialects.names import from_words, to_words
from ...dialects.types import tensor_type
from ...passes.base import Pass
from ...passes.needs import A_SOURCE
from ...protocol.computed import FIRST_BOUND, ComputedRanges
from ...protocol.feeds import KnownInput, Symbols, check_shape, name_clash
from ...protocol.restarts import Question, is_decided
from ...protocol.signature import TensorInfo
from ...support.conventions.training import IS_TRAINING
from ...support.dims import Dim, Symbol, Undecided, symbol, symbols_in
from ...support.dtypes import BOOL, DTYPES, SUB_BYTE_BITS, Shape
from ...support.errors import Error, InputError, ModelError, UnsupportedError
from ...support.messages import listed, shape_text, suggestion
from .building.computed import narrowed
from .building.importer import Importer, Mode
from .building.sub_byte import SubByte, decoded, element_of
from .definitions.popart import ignored_attributes
from .definitions.roles import narrow_weights
from .files.protos import in_order, labelled, names_used_by
from .files.weights import model_type
from .model import OnnxModel, read_model
from .scope import Scope
from .shapes_option import parse_ranges, parse_shapes, ranges_text, shapes_text
from .unsupported import check_support


@dataclass(frozen=True)
class ImportOnnxPass(Pass):
    """Afterwards an ONNX file's module has its weights as variables and its graph as `@main`.

    `shapes` gives the inputs' shapes where the model leaves them open, as in
    `shapes="ids:1x128 scale:"`; an initializer named there becomes an input. An input whose
    elements decide a shape comes with them, as in `size:2=3;4`, and becomes a constant. A size
    stays open if it is a symbol with its range, or an expression in parentheses, as in
    `ids:batch[1:8]xseq[0:512] mask:1x(seq[0:512] + 1)`. `fetch` names tensors to give in place of
    the outputs. Names are percent-encoded. Without
    `check-shapes`, the shapes need not agree with those that the model declares.

    An integer from data that a shape needs is bound to a symbol, which is named after its node's
    output. `sizes` gives such symbols their ranges, as in `y.size[0:2048]`. Others reach up to
    `first-bound`, or for a count 32 times as far. Where a node needs to know more, the range
    narrows, around the value that `y.size[0:2048]=7` gives or else around a guess. The elements of
    the inputs named in `varying` count as data.

    Random ops draw from `@session.seed` and `@session.run`, or in the other two modes from
    `@training.seed` and `@training.step`.

    In the `mode` `training`, dropout drops, and with `update-batch-norm` batch normalisation uses
    the batch's statistics and updates the running ones. In `evaluation` neither happens, whatever
    the nodes ask for. In both, `fetch` adds to the outputs, and the floats of `Constant` nodes are
    variables marked `constant_node`. An initializer named `abele.training` is true in `training`.

    With `decodes`, an op that keeps a cache takes every sequence to fill its past, and evicts
    nothing. Its present is then the concatenation of its past and the new tokens.

    A variable has a `role` if PyTorch's exporter has marked it, or if an op's definition states it.
    """

    name = "import-onnx"
    needs = (A_SOURCE,)

    shapes: str = ""
    fetch: str = ""
    mode: Mode = "inference"
    update_batch_norm: bool = False
    check_shapes: bool = True
    sizes: str = ""
    first_bound: int = FIRST_BOUND
    varying: str = ""
    decodes: bool = False

    @classmethod
    def of(cls, shapes: Mapping[str, Shape], fetch: Sequence[str] = ()) -> Self:
        return cls(shapes_text(shapes), to_words(fetch))

    @property
    def _computed(self) -> ComputedRanges:
        return ComputedRanges(parse_ranges(self.sizes), tuple(from_words(self.varying)))

    def under(self, computed: ComputedRanges) -> Self:
        return replace(self, sizes=ranges_text(computed.ranges), varying=to_words(computed.varying))

    def past(self, question: Undecided) -> Self:
        """The pass with ranges that answer a question. One about inputs' sizes it raises."""
        sizes = (size for shape in parse_shapes(self.shapes).values() for size in shape)
        inputs = set(symbols_in(sizes))
        computed = narrowed(self._computed, question, {x.name for x in inputs})
        if computed is None or computed == self._computed:
            if self.decodes and inputs.intersection(symbols_in([question.left, question.right])):
                # One program serves tokens at all positions, so no restart may narrow the past.
                raise _differs_between_tokens(question, *inputs) from None
            raise question
        return self.under(computed)

    def rewrite(self, module: ModuleOp) -> None:
        if (source := take_source(module)) is not None:
            self._fill(module, model := read_model(source))
            for message in ignored_attributes(model.skeleton):
                warnings.warn(message, stacklevel=2)

    def import_into(self, module: ModuleOp, model: OnnxModel) -> None:
        """Applies the pass, with a model that is already read in place of the module's source."""
        take_source(module)
        self._fill(module, model)
        record_pass(module, self.name)

    def _fill(self, module: ModuleOp, model: OnnxModel) -> None:
        attempt = self
        while True:
            try:
                return module.body.block.add_ops(attempt._imported(model))
            except Undecided as question:
                attempt = attempt.past(question)

    def _imported(self, model: OnnxModel) -> Sequence[Operation]:
        graph = model.skeleton.graph
        fetched = from_words(self.fetch)
        outputs = [output.name for output in graph.output]
        if fetched and self.mode != "inference":
            fetched = outputs + fetched
        nodes = _nodes_for(graph, fetched) if fetched else labelled(graph.node)
        check_support(model, nodes)
        updates_statistics = self.update_batch_norm and self.mode != "inference"
        importer = Importer(
            model.library.count(graph.node),
            self.mode,
            updates_statistics,
            self._computed,
            self.first_bound,
            self.decodes,
        )
        scope = Scope(model, importer, model.library.opsets)
        given = parse_shapes(self.shapes)
        shapes = _input_shapes(model, given, self.check_shapes)
        for input in graph.input:
            if input.name in shapes:
                scope.values[input.name] = import_input(importer, input, shapes[input.name])
        _add_weights(scope)
        try:
            scope.add_nodes(nodes)
        except ModelError as error:
            if self.check_shapes and (clash := name_clash(model.signature, shapes)):
                raise InputError(f"{clash}, and so {error}; give it one size") from None
            raise
        _store_outputs(scope, fetched or outputs)
        return importer.finish()


def _add_weights(scope: Scope) -> None:
    """Defines the main graph's initializers, with what the exporter has stated of them."""
    model, importer, graph = scope.model, scope.importer, scope.model.skeleton.graph
    scope.add_initializers(graph)
    if IS_TRAINING in model.weights and importer.mode == "training":
        scope.values[IS_TRAINING] = Expr(importer.emit.constant(True, BOOL), importer.emit)
    for name, role in model.roles.items():
        if isinstance(value := scope.lookup(name), Expr):
            importer.state_role(value, role)
    for name in narrow_weights(graph) if importer.mode != "inference" else ():
        if isinstance(value := scope.lookup(name), Expr):
            importer.mark_stored_narrow(value)


def _store_outputs(scope: Scope, names: Sequence[str]) -> None:
    declared = {info.name: info.dtype for info in scope.model.signature.outputs}
    for name in dict.fromkeys(names):
        if name not in scope.values:
            raise ModelError(f"no node computes the output {name!r}")
        if not isinstance(value := scope.lookup(name), Expr):
            raise UnsupportedError(f"output {name!r} is a sequence; only tensors can be output")
        # Where the model does not declare such a type, the caller gets the values.
        if isinstance(value, SubByte) and declared.get(name) == value.element:
            value = value.codes()
        elif (dtype := declared.get(name)) in SUB_BYTE_BITS:
            raise ModelError(f"output {name!r} is declared as {dtype}, but is {element_of(value)}")
        scope.importer.insert(HostStoreOp(name, value.value))


def _differs_between_tokens(undecided: Undecided, *pasts: Symbol) -> UnsupportedError:
    """The refusal of a decoder, with the longest context that would answer its question."""
    notes: Sequence[str] = getattr(undecided, "__notes__", ())
    if undecided.__cause__ and notes:
        # A node has failed, and its open sizes are only a suspect.
        return UnsupportedError(
            f"{notes[0]}; the node is damaged, or takes no past of an open length, so the model "
            "cannot generate"
        )
    question = Question(undecided.left, undecided.question, undecided.right)

    def is_open_up_to(length: int) -> bool:
        return not is_decided(question, {x.name: symbol(x.name, 0, length) for x in pasts})

    context = bisect_left(range(max(x.high for x in pasts)), True, key=is_open_up_to)
    cause = ": ".join([*notes, str(undecided)])
    remedy = f"give a context of at most {context:,}" if context > 1 else "step it with `run`"
    return UnsupportedError(
        f"{cause}, which differs from token to token, so the model cannot generate; {remedy}"
    )


def _nodes_for(graph: GraphProto, fetched: Sequence[str]) -> list[tuple[str, NodeProto]]:
    """The nodes that the fetched tensors depend on."""
    names = [value.name for value in (*graph.input, *graph.initializer)]
    names += [name for node in graph.node for name in node.output if name]
    for name in sorted(set(fetched).difference(names)):
        raise InputError(f"the model has no tensor {name!r} to fetch; {suggestion(name, names)}")
    needed = set(fetched)
    kept: list[tuple[str, NodeProto]] = []
    for label, node in reversed(in_order(labelled(graph.node))):
        if not needed.isdisjoint(node.output):
            kept.append((label, node))
            needed.update(names_used_by(node))
    return kept[::-1]


def _input_shapes(model: OnnxModel, given: Mapping[str, Shape], checked: bool) -> dict[str, Shape]:
    """The shape of each input that the caller feeds."""
    signature = model.signature
    infos = {info.name: info for info in (*signature.inputs, *signature.overridable)}
    symbols: Symbols = {}
    for name, shape in given.items():
        if name not in infos:
            remedy = suggestion(name, infos, f"it has {listed(infos)}")
            raise InputError(f"the model has no input {name!r}; {remedy}")
        if checked:
            check_shape(infos[name], shape, symbols)
    shapes = dict(given)
    for info in signature.inputs:
        if info.name not in given:
            shapes[info.name] = _implied_shape(info, symbols)
    return shapes


def _implied_shape(info: TensorInfo, symbols: Symbols) -> Shape:
    """The shape of an input that was given none, from the sizes that other inputs bound."""
    sizes = [symbols[d][0] if isinstance(d, str) and d in symbols else d for d in info.shape or ()]
    shape = tuple(size if isinstance(size, int | Dim) else 1 for size in sizes)
    if info.shape is None or list(shape) != sizes:
        stated = (
            "no stated shape" if info.shape is None else f"the open shape {shape_text(info.shape)}"
        )
        raise InputError(
            f"input {info.name!r} has {stated}; give an array for it, or its shape as in "
            f"{ImportOnnxPass.of({info.name: shape})}"
        )
    return shape


def import_input(importer: Importer, input: ValueInfoProto, shape: Shape) -> Expr:
    try:
        dtype = model_type(input.type.tensor_type.elem_type)
        held = DTYPES["ui8"] if dtype in SUB_BYTE_BITS else dtype
        if isinstance(shape, KnownInput):
            op = ConstantOp(np.array(shape.elements, dtype).view(held).reshape(shape))
        else:
            op = HostLoadOp(input.name, tensor_type(shape, held))
        (value,) = importer.insert(op)
        return value if held == dtype else decoded(value, dtype)
    except (Error, VerifyException, OverflowError, ValueError) as error:
        kind = type(error) if isinstance(error, Error) else InputError
        raise kind(f"input {input.name!r}: {error}") from None
