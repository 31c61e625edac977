"""The quantisation of a model's file or folder, inside a budget."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from onnx.inliner import inline_local_functions

from ....protocol.imported import ImportRecord
from ....protocol.model_files import Stored
from ....protocol.options import Options, budget_of
from ....runtime.cache import spill_folder
from ....support.errors import BudgetError, ModelError
from ....support.files.destinations import (
    check_destination,
    data_files,
    durable_file,
    real_path,
    writing,
)
from ....support.files.folders import check_folder, files_in, is_checkpoint, replacing_folder
from ....support.files.model_folder import holds_no_graph
from ....support.files.space import Claim, check_space
from ....support.files.stamps import check_unchanged, stamps_of
from ....support.messages import listed
from ....support.sizes import MIB, as_budget
from ....support.system.cpu import usable_cores
from ....support.system.memory import available_bytes, release_memory
from ..exporting.layout import export_model
from ..model import OnnxModel, read_model
from .matrices import Storage
from .packing import QuantizedMatrix, Resources
from .rewriting import Rewriter
from .selection import select
from .uses import ALREADY_QUANTIZED, usages_of

_FIXED_BYTES = 112 * MIB
"""Python and its libraries, a band, and the spooled scales and zero points."""

_THREAD_BYTES = 12 * MIB
_PER_GRAPH_BYTE = 40
"""The memory for a model's nodes, their analysis and their copies, by their size in the file."""

ProgressBar = Callable[[int], AbstractContextManager[Callable[[str], None]]]
"""A function from a number of matrices to a context, in which to report each that is done."""


class QuantizedLayer(NamedTuple):
    """A matrix that has been quantised."""

    names: list[str]
    """The weights that held it, which are several if they were copies of each other."""

    node: str
    shape: tuple[int, ...]
    bits: int
    old_bytes: int
    new_bytes: int
    error: float
    """The norm of the error over that of the weights."""

    @classmethod
    def of(cls, matrix: QuantizedMatrix, node: str) -> Self:
        weights, bits = matrix.weights, matrix.format.bits
        names, old_bytes = [x.name for x in weights], sum(x.nbytes for x in weights)
        return cls(names, node, weights[0].shape, bits, old_bytes, matrix.nbytes, matrix.error)


class KeptTensor(NamedTuple):
    """A tensor of two axes or more that stays as it was."""

    name: str
    shape: tuple[int, ...]
    nbytes: int
    reason: str


class FileReport(NamedTuple):
    """What became of one ONNX file. Its sizes include its external data."""

    path: Path
    old_bytes: int
    new_bytes: int
    layers: list[QuantizedLayer]
    left: list[KeptTensor]


@dataclass(frozen=True)
class Quantizer:
    """The settings of a quantisation. What it writes depends on `bits` and `block` alone."""

    bits: int
    block: int
    options: Options
    tell: Callable[[str], None]
    progress: ProgressBar

    def quantize(self, source: Path, output: Path) -> list[FileReport]:
        """Writes a file for a file, and a folder for a folder."""
        release_memory()
        if source.is_dir():
            return self._folder(source, output)
        model = read_model(source)
        for file in (output, *data_files(output)):
            check_destination(file, model.files)
        return [self._file(model, output, output, needs_work=True)]

    def _folder(self, source: Path, output: Path) -> list[FileReport]:
        files = files_in(source)
        if not (models := [path for path in files if path.suffix.lower() == ".onnx"]):
            raise holds_no_graph(source)
        read = {file for path in models for file in self._files_of(source / path)}
        others = [x for x in files if x not in models and real_path(source / x) not in read]
        copied = [path for path in others if not is_checkpoint(path)]
        written = {*copied, *models, *(path.with_name(f"{path.name}.data") for path in models)}
        sources = [source, *read, *(source / path for path in others)]
        check_folder(output, sources, written)
        reports: list[FileReport] = []
        with replacing_folder(output) as folder:
            for path in (*copied, *models):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
            for path in copied:
                stored = Stored(str(source / path), 0, (source / path).stat().st_size)
                with writing(output / path), durable_file(folder / path) as file:
                    stored.copy_to(file, self.options.memory is not None)
            for path in models:
                names = folder / path, output / path
                reports.append(self._file(read_model(source / path), *names))
            if not any(report.layers for report in reports):
                raise _nothing_to_do(source, [x for report in reports for x in report.left])
            # Files may have been put there meanwhile.
            check_folder(output, sources, written)
        for path in (x for x in others if is_checkpoint(x) and x.suffix != ".json"):
            self.tell(f"{source / path} is not copied: it holds weights that no .onnx file reads")
        return reports

    def _files_of(self, path: Path) -> list[Path]:
        """The real files of a model, once it is known to be whole and to fit the budget."""
        release_memory()
        self._threads(model := read_model(path))
        return [*map(real_path, model.files)]

    def _threads(self, model: OnnxModel) -> int:
        """The number of threads that there is memory for. Raises if the budget has none."""
        fixed = _FIXED_BYTES + _PER_GRAPH_BYTE * model.skeleton.ByteSize()
        threads = self.options.threads or usable_cores()
        if (memory := budget_of(self.options)) is None:
            return max(min(threads, available_bytes() // 2 // _THREAD_BYTES), 1)
        if memory < fixed + _THREAD_BYTES:
            raise BudgetError(
                f"the budget is too small: the smallest budget that works for {model.path} is "
                f"{as_budget(fixed + _THREAD_BYTES)}"
            )
        return min(threads, (memory - fixed) // _THREAD_BYTES)

    def _file(
        self, model: OnnxModel, path: Path, name: Path, needs_work: bool = False
    ) -> FileReport:
        """Writes one model to `path`, which messages call `name`."""
        release_memory()
        threads, stamps = self._threads(model), stamps_of(map(str, model.files))
        old_bytes = sum(file.stat().st_size for file in model.files)
        if model.skeleton.functions:
            model = replace(model, skeleton=inline_local_functions(model.skeleton))
        storage = Storage(spill_folder(self.options.spill_dir), self.options.memory is not None)
        usages = usages_of(model.skeleton.graph, model.store)
        record = model.path and ImportRecord.beside(model.path)
        head = {record.keys.get(x) or x for x in record.head_parameters} if record else set[str]()
        selection = select(usages, model.roles, head, self.bits, self.block, storage)
        left = [
            KeptTensor(weight.name, weight.shape, weight.nbytes, reason)
            for weight, reason in selection.left.items()
            if weight.nbytes and sum(size > 1 for size in weight.shape) > 1
        ]
        if needs_work and not selection.matrices:
            raise _nothing_to_do(model.path, left)
        with ExitStack() as stack:
            pool = ThreadPoolExecutor(threads)
            stack.callback(pool.shutdown, cancel_futures=True)
            advance = stack.enter_context(self.progress(len(selection.matrices)))

            def on_done(weight: str) -> None:
                check_unchanged(stamps, quickly=True)
                advance(weight)

            rewriter = Rewriter(model.skeleton, model.store)
            nodes = [matrix.uses[0].place.node.name for matrix in selection.matrices]
            for matrix in selection.matrices:
                rewriter.replace(matrix, matrix.tensors(Resources(pool, storage, on_done)))
            if inputs := rewriter.finish(x for w, x in usages.items() if w not in selection.left):
                self.tell(f"{listed(inputs)} can no longer be given as inputs of {name}")
            sizes = {tensor: value.nbytes for tensor, value in rewriter.values.items()}
            files = export_model(model, sizes, gathers=True).named(data_files(path)[0].name)
            check_space([Claim("the quantised model", path, files.nbytes)])
            with writing(name):
                files.write(path, rewriter.values, storage.uncached)
        layers = [*map(QuantizedLayer.of, selection.matrices, nodes)]
        return FileReport(name, old_bytes, files.nbytes, layers, left)


def _nothing_to_do(source: Path | None, left: Sequence[KeptTensor]) -> ModelError:
    if any(tensor.reason == ALREADY_QUANTIZED for tensor in left):
        return ModelError(f"{source} is quantised already; give the model that it was made from")
    cause = "it has no matrix that MatMul, Gemm or Gather takes"
    if largest := max(left, key=lambda tensor: tensor.nbytes, default=None):
        cause = f"its largest weight, {largest.name!r}, stays because {largest.reason}"
    return ModelError(f"{source} has nothing to quantise: {cause}")
