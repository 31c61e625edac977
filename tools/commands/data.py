"""The data that the flags name, arrays or text, as batches to run or examples to train on."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...protocol.feeds import Shapes
from ...protocol.options import Options
from ...protocol.request import CompileRequest
from ...protocol.results import BatchingInfo
from ...runtime.cache import spill_folder
from ...session.data.batches import Batches
from ...session.data.examples import ArrayExamples, Examples
from ...session.data.reading import ArrayReader
from ...session.data.text.batches import TextBatches
from ...session.data.text.encoding import TextSettings
from ...session.data.text.examples import TextExamples
from ...session.data.text.prediction import USUAL_LOSSES, prediction_of
from ...session.data.text.records import is_text_file
from ...session.data.text.tokens import TokenFile
from ...session.model import Model
from ...session.programs import with_deciding_inputs
from ...support.errors import InputError, OptionError
from ...support.messages import listed
from ..terminal import note, warn


def loss_of(flags: Namespace, model: Model) -> str:
    """The loss that `--loss` names, or else the one that goes with the model's task."""
    if flags.loss is not None:
        return flags.loss
    folder = model.folder
    if folder is None or not (folder.has_tokenizer or folder.json("config.json")):
        raise OptionError("--loss is needed: a scalar output's name, cross-entropy, mse or l1")
    if (loss := USUAL_LOSSES.get(prediction_of(model.signature, folder))) is None:
        raise OptionError(
            "the model is neither a causal language model nor a classifier with one label, so it "
            "has no loss of its own; give it a head with 'abele import --task text-classification "
            "--labels ...', or name a --loss and give arrays with 'labels'"
        )
    return loss


def open_data(
    flags: Namespace, model: Model, path: Path | None, loss: str | None = None
) -> ArrayReader | TokenFile:
    """The file to train on by this `loss`, or else to run."""
    settings = TextSettings(flags.max_length, flags.text_column, flags.label_column)
    if path and is_text_file(path):
        return TokenFile(model, path, settings, loss)
    given = (vars(flags).get(flag) for flag in ("input", "data", "validation"))
    if settings != TextSettings() and not any(map(is_text_file, filter(None, given))):
        raise OptionError(
            "--max-length, --text-column and --label-column are for a .jsonl, .csv or .txt file"
        )
    options = model.budget.options
    # Only training reads rows out of order.
    unpack_in = spill_folder(options.spill_dir) if loss and flags.command == "train" else None
    return ArrayReader(path, unpack_in, options.memory is not None)


def examples_of(
    flags: Namespace, model: Model, stack: ExitStack, rank: int, replicas: int
) -> tuple[Examples | None, Examples | None, list[Path]]:
    """The examples of `--data` and `--validation`, and their files, which `stack` closes."""
    files: list[Path] = []

    def examples(path: Path | None, seed: int | None, keeps_order: bool) -> Examples | None:
        if path is None:
            return None
        file = stack.enter_context(open_data(flags, model, path, flags.loss))
        files.extend(file.files)
        if isinstance(file, TokenFile):
            opened = TextExamples(file, flags.batch_size, seed, rank, replicas, keeps_order)
        else:
            opened = ArrayExamples(model.signature, file, flags.batch_size, seed, rank, replicas)
        note(*opened.notes)
        return opened

    data = examples(flags.data, None if flags.no_shuffle else flags.seed, flags.no_shuffle)
    return data, examples(flags.validation, None, False), files


def bounded(options: Options, *data: Examples | TextBatches | None) -> Options:
    """The options with the bounds that the data sets, where the user has stated none."""
    bounds: dict[str, tuple[int, int]] = {}
    for each in data:
        for name, bound in each.bounds().items() if each else ():
            bounds[name] = max(bound, bounds.get(name, bound))
    return replace(options, bounds={**bounds, **options.bounds})


def batches_of(
    flags: Namespace, model: Model, request: CompileRequest, file: ArrayReader | TokenFile
) -> tuple[Batches | TextBatches, CompileRequest]:
    """The batches of a run, and its request. On text, a decoder's cache is no output."""
    if isinstance(file, ArrayReader):
        return _array_batches(flags, model, request, file), request
    texts = TextBatches(file, flags.batch_size)
    note(*file.tally.notes)
    if not request.fetch and len(results := file.inputs.results) < len(model.signature.outputs):
        request = replace(request, fetch=tuple(info.name for info in results))
    return texts, replace(request, options=bounded(request.options, texts))


def _array_batches(
    flags: Namespace, model: Model, request: CompileRequest, reader: ArrayReader
) -> Batches:
    """The batches of arrays. Refuses outputs that cannot be joined, and warns where rows mix."""
    batches = Batches(model.signature, reader, flags.batch_size)
    note(*batches.notes)
    if not batches.divided:
        return batches

    def ask(shapes: Shapes) -> BatchingInfo:
        return model.batching_info(request.for_batch(shapes, shapes), batches.divided)

    info = with_deciding_inputs(ask, batches.shapes, batches.small_arrays())
    for name, misfit in info.misfits.items():
        raise InputError(f"output {name!r} {misfit}; leave out --batch-size")
    if info.mixers:
        warn(
            f"rows depend on each other in {listed(dict.fromkeys(info.mixers.values()))}, so the "
            f"values of {listed(info.mixers)} change with --batch-size; leave it out to run all "
            "rows as one batch"
        )
    return batches
