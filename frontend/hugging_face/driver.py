"""The steps of an import, from a source's name to a whole folder."""

import logging
import shutil
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

from onnx import ModelProto

from ...protocol.imported import COMPANIONS, RECORD, ImportRecord
from ...support.errors import Error, UnsupportedError
from ...support.files.destinations import writing
from ...support.files.folders import check_unused, replacing_folder
from ...support.files.model_folder import GRAPH_NAME
from ..onnx.model import read_model
from ..onnx.unsupported import check_support
from . import linking
from .download import locate
from .libraries import transformers
from .meta_model import MetaModel
from .pretrained import Pretrained, StoredEntry
from .tasks import BATCH, IMAGES, TASKS, TOTAL
from .tracing import Axes, fix_frequencies, input_axes, trace

_VOCABULARIES = ("vocab.txt", "vocab.json", ".model")


def import_model(
    source: str, task: str, output: Path, labels: Sequence[str], tell: Callable[[str], None]
) -> ImportRecord:
    """Writes the folder of a model on the hub or in a folder. `labels` asks for a new head."""
    with replacing_folder(output) as folder:
        try:
            record = _write(source, task, labels, folder, output, tell)
        except Error as error:
            message = str(error).replace(str(folder), str(output))
            raise type(error)(f"cannot import {source}: {message}") from None
        # Files may have been put there meanwhile.
        check_unused(output)
    return record


def _write(
    source: str,
    task: str,
    labels: Sequence[str],
    folder: Path,
    output: Path,
    tell: Callable[[str], None],
) -> ImportRecord:
    checkpoint = Pretrained.read(locate(source))
    notes: list[str] = []
    with _explaining("transformers cannot build it"):
        model = MetaModel(checkpoint, task, labels, notes.append)
    with _explaining("it does not export"):
        new = model.fill()
        if longest := fix_frequencies(model.module):
            notes.append(
                f"texts may have {longest:,} tokens at most, as the rotary embedding then changes"
            )
        axes = input_axes(model.module, task)
        proto = trace(model.module, task, axes, model.keys)
    with writing(output):
        tensors = checkpoint.link_into(folder, model.keys.values(), new)
        layers = _finish(proto, model, task, axes, tensors)
        (folder / GRAPH_NAME).write_bytes(proto.SerializeToString())
        check_support(read_model(folder / GRAPH_NAME))
        _write_companions(checkpoint, model, task, folder, notes.append)
        origin = str(Path(source).absolute()) if Path(source).is_dir() else source
        record = ImportRecord(
            task,
            str(output.absolute()) if new else origin,
            sorted({tensor.file for tensor in tensors.values()}),
            model.keys,
            model.saved,
            {name: layer for name, layer in model.layers.items() if name in layers},
            model.head,
            model.new,
            longest,
        )
        (folder / RECORD).write_text(record.text())
    for note in notes:
        tell(note)
    return record


def _finish(
    proto: ModelProto,
    model: MetaModel,
    task: str,
    axes: Mapping[str, Axes],
    tensors: Mapping[str, StoredEntry],
) -> set[str]:
    """Makes a traced graph the folder's, and returns the linear layers that it has."""
    graph = proto.graph
    linking.strip(proto)
    for value in graph.input:
        linking.name_sizes(value, axes.get(value.name, ()))
    linking.name_sizes(graph.output[0], TASKS[task].output_axes)
    for value in graph.output[1:]:
        linking.name_sizes(value, (BATCH, 0, TOTAL))
    layers = linking.name_layers(graph, model.layers)
    buffers = {name for name, _ in model.module.named_buffers(remove_duplicate=False)}
    linking.link_weights(graph, model.keys, tensors, buffers)
    linking.add_defaults(graph)
    return layers


def _write_companions(
    checkpoint: Pretrained, model: MetaModel, task: str, folder: Path, tell: Callable[[str], None]
) -> None:
    """Writes the configuration, and copies the tokenizer and the like."""
    for name in COMPANIONS:
        if (checkpoint.folder / name).is_file():
            shutil.copyfile(checkpoint.folder / name, folder / name)
    config = model.module.config
    config.architectures = [type(model.module).__name__]
    config.dtype = checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype")
    # It names the source's code, which the graph does not follow.
    config.__dict__.pop("auto_map", None)
    config.to_json_file(folder / "config.json")
    if task == IMAGES or (folder / "tokenizer.json").exists():
        return
    if not any((folder / name).exists() for name in COMPANIONS if name.endswith(_VOCABULARIES)):
        tell("the model has no tokenizer, so it takes arrays of tokens and no text")
        return
    with _explaining("its tokenizer cannot be converted to a tokenizer.json"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))


@contextmanager
def _explaining(failure: str) -> Generator[None]:
    """Silences the libraries, and turns their errors into one line with the first cause."""
    logging.disable()
    try:
        with warnings.catch_warnings(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        line = str(cause).strip().partition("\n")[0][:400]
        raise UnsupportedError(f"{failure}: {type(cause).__name__}: {line}") from None
    finally:
        logging.disable(logging.NOTSET)
