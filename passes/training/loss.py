"""The pass that chooses the loss, and the losses that it can add."""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.exchange import HostLoadOp, HostStoreOp
from ...dialects.graph.expr import Expr
from ...dialects.names import from_word, from_words, hint, node_location
from ...dialects.types import dtype_of, shape_of, size_of, tensor_type
from ...support.conventions.training import CROSS_ENTROPY, IGNORED_LABEL, LABELS, LOSS, PREDICTIONS
from ...support.dims import decide
from ...support.dtypes import INT64, DType, Shape, is_float, is_integer
from ...support.errors import ModelError, OptionError
from ..analysis.blocks import end_of, entry_block, main_block, outputs_of, returned_loss
from ..analysis.matching import origin_of
from ..analysis.variables import variables_of, written_symbols
from ..base import Pass
from ..needs import BEFORE_GRADIENTS, BEFORE_REDUCTION, PROGRAM
from ..utils.inline import inline_calls
from ..utils.rewriting import emitter_at, erase_dead
from ..utils.streams import loss_output, streams_to_host
from .logits import Classifier


def _labels_input(block: Block) -> HostLoadOp | None:
    loads = (op for op in block.ops if isinstance(op, HostLoadOp))
    return next((op for op in loads if op.stream_name == LABELS), None)


def _labels(block: Block, output: Expr, shape: Shape, dtype: DType) -> Expr:
    """The input `labels`, which is added unless the model has it already."""
    if (load := _labels_input(block)) is None:
        loads = [op for op in block.ops if isinstance(op, HostLoadOp)]
        load = HostLoadOp(LABELS, tensor_type(shape, dtype))
        point = InsertPoint.after(loads[-1]) if loads else InsertPoint.at_start(block)
        Rewriter.insert_op(load, point)
    labels = output.wrap(load.result)
    fits = labels.rank == len(shape) and all(map(decide, labels.shape, shape))
    if not fits or (is_integer(dtype) and not is_integer(labels.dtype)):
        raise ModelError(
            f"the loss needs {LABELS!r} as {dtype} of shape {list(shape)}, but the model has an "
            f"input of that name, {labels.dtype} of shape {list(labels.shape)}; rename it"
        )
    return labels.cast(dtype)


def _cross_entropy(block: Block, logits: Expr) -> Expr:
    labels = _labels(block, logits, logits.shape[:-1], INT64)
    count = labels.ne(IGNORED_LABEL).cast(INT64).total().maximum(1)
    hint(count.value, "count")
    rows = graph.CrossEntropyOp(logits.value, labels.value, IGNORED_LABEL)
    rows.location = node_location(LABELS)
    total = logits.wrap(rows).total()
    return total / count.cast(total.dtype)


def _mean_error(measure: Callable[[Expr], Expr]) -> Callable[[Block, Expr], Expr]:
    def loss(block: Block, output: Expr) -> Expr:
        y = output.widen()
        return measure(y - _labels(block, y, y.shape, y.dtype)).mean(range(y.rank)).reshape()

    return loss


LOSSES: dict[str, Callable[[Block, Expr], Expr]] = {
    CROSS_ENTROPY: _cross_entropy,
    "mse": _mean_error(lambda error: error * error),
    "l1": _mean_error(abs),
}


@dataclass(frozen=True)
class SelectLossPass(Pass):
    """Afterwards the outputs are the scalar `loss` and those that `keep` names.

    The option `loss` is the name of a scalar output, or else `cross-entropy`, `mse` or `l1`, taken
    between the first output and a new input `labels`. Cross-entropy is the mean over the labels
    that are not -100, and 0 if there are none. Names are percent-encoded.

    Its classes are on the last axis, or on axis 1 if only that fits `label_shape`, the shape of the
    labels without their first axis, in which -1 is an open size. A final softmax is left out, and
    its axis is preferred.

    For `evaluation`, a run leaves every variable as it found it, and under cross-entropy the
    likeliest classes are the output `loss.predictions`.
    """

    name = "graph-select-loss"
    needs = (*PROGRAM, BEFORE_GRADIENTS, BEFORE_REDUCTION)
    is_essential = True

    loss: str = LOSS
    keep: str = ""
    evaluation: bool = False
    label_shape: tuple[int, ...] = ()

    def classifier(self, module: ModuleOp) -> Classifier | None:
        """The first output, if the loss is cross-entropy. Calls that give it are inlined."""
        block, name = entry_block(module), from_word(self.loss)
        outputs = outputs_of(block) if block else {}
        if not (block and outputs) or name != CROSS_ENTROPY or name in outputs:
            return None
        store, labels = next(iter(outputs.values())), _labels_input(block)
        if not is_float(dtype_of(store.value)):
            return None
        if isinstance(origin_of(store.value).owner, CallOp):
            inline_calls(module, block)
        return Classifier.of(
            store.value, shape_of(labels.result)[1:] if labels else self.label_shape
        )

    def rewrite(self, module: ModuleOp) -> None:
        block, name, kept = main_block(module), from_word(self.loss), set(from_words(self.keep))
        if name == LOSS and returned_loss(block) is not None:
            loss_output(block)
        streams_to_host(module)
        if not (outputs := outputs_of(block)):
            raise ModelError("the program has no output, and so no loss")
        if unknown := sorted(kept - {*outputs, LOSS}):
            raise OptionError(f"there is no output {unknown[0]!r} to keep")
        if name not in outputs and name not in LOSSES:
            scalars = [repr(name) for name, op in outputs.items() if size_of(op.value) == 1]
            choices = ", ".join([*scalars, *LOSSES])
            raise ModelError(f"the model has no output {name!r}; the loss can be {choices}")
        store = outputs.get(name) or next(iter(outputs.values()))
        if not is_float(dtype_of(store.value)):
            raise ModelError(
                f"{store.resource.name()} holds {dtype_of(store.value)}; a loss needs floats"
            )
        if name in outputs and not decide(size_of(store.value), 1):
            raise ModelError(
                f"{store.resource.name()} has shape {list(shape_of(store.value))}, and a loss is a "
                f"scalar; name one, or use {', '.join(LOSSES)}"
            )
        emit, classifier = emitter_at(end_of(block)), self.classifier(module)
        output = classifier.logits(emit) if classifier else Expr(store.value, emit)
        loss = output.reshape() if name in outputs else LOSSES[name](block, output)
        if loss.value.name_hint is None:
            hint(loss.value, LOSS)
        for op in [op for op in block.ops if isinstance(op, HostStoreOp)]:
            if op.stream_name == LOSS or op.stream_name not in kept:
                Rewriter.erase_op(op)
        emit.builder.insert(HostStoreOp(LOSS, loss.value))
        if self.evaluation and classifier:
            best = output.wrap(graph.ArgReduceOp(graph.Combiner.MAX, output.value, output.rank - 1))
            emit.builder.insert(HostStoreOp(PREDICTIONS, best.reshape(*output.shape[:-1]).value))
        if self.evaluation:
            _undo_assignments(module, block)
        erase_dead(block.ops)


def _undo_assignments(module: ModuleOp, block: Block) -> None:
    """Restores, at the end of the block, every variable that the program writes."""
    written = written_symbols(module)
    for symbol, variable in variables_of(module).items():
        if symbol in written:
            Rewriter.insert_op(before := graph.ReadOp(variable), InsertPoint.at_start(block))
            Rewriter.insert_op(graph.AssignOp(variable, before.result), end_of(block))
