"""Writing a trained model, and the checks beforehand of its files and of disk space."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

from ...protocol.model_files import FolderFiles, ModelFiles
from ...runtime.executable import Executable
from ...runtime.requirements import evicted_bytes, mutable_bytes
from ...support.errors import OptionError, UnsupportedError
from ...support.files.destinations import check_destination, data_files, real_path, writing
from ...support.files.folders import check_folder
from ...support.files.safetensors import SAFETENSORS
from ...support.files.space import Claim
from .checkpoint import write_arrays
from .folders import CHECKPOINT_FILES, checkpoint_files, stored_tensors
from .trainer import Trainer
from .variables import Values


def _is_folder(trainer: Trainer, path: Path) -> bool:
    """Whether an output is a folder, as it is for a model's folder unless its name is a file's."""
    folder = trainer.model.folder
    if folder is None or path.suffix.lower() in (".onnx", ".mlir", SAFETENSORS):
        return False
    return folder.has_tokenizer or trainer.model.record is not None


def check_export(trainer: Trainer, path: Path, sources: Sequence[Path] = ()) -> list[Path]:
    """The files that may be written, once they are known to harm nothing."""
    files = [path]
    if _is_folder(trainer, path):
        stored_tensors(trainer.model, path)
        check_folder(
            path, [*map(Path, trainer.model.files), *sources], [*map(Path, CHECKPOINT_FILES)]
        )
        with writing(path):
            TemporaryFile(dir=real_path(path).parent).close()
        return files
    if path.suffix.lower() == ".mlir":
        raise OptionError(f"cannot export IR to {path}; name an .onnx or a {SAFETENSORS} file")
    if path.suffix.lower() == SAFETENSORS:
        trainer.check_names(path)
    else:
        files += data_files(path)
        if not trainer.model.is_onnx:
            raise UnsupportedError(
                f"cannot write {path}: the model did not come as ONNX; to get its trained "
                f"weights, name a {SAFETENSORS} file"
            )
    for file in files:
        check_destination(file, [*trainer.model.files, *sources])
    return files


def export(trainer: Trainer, path: Path) -> None:
    """Writes the model with its new weights or, to a `.safetensors` file, those alone."""
    model = trainer.model

    def write(weights: Values) -> None:
        check_export(trainer, path)
        with writing(path):
            if path.suffix.lower() == SAFETENSORS:
                write_arrays(path, weights)
                return
            with model.budget.reserve(model.export_bytes), model.unchanged():
                _files(trainer, path).write(path, weights, model.budget.memory is not None)

    with trainer.lock:
        trainer.variables.write(write, trainer.variables.weights(), "exported")
        trainer.warn_of_pending_steps()


def disk_claims(
    trainer: Trainer,
    executables: Sequence[Executable],
    output: Path,
    checkpoint: Path | None,
    saves: int,
) -> list[Claim]:
    """The disk space that training needs beyond what its loaded programs have reserved."""
    evicted = evicted_bytes(executables, trainer.model.budget.capacity)
    claims = [Claim("spilled tensors", trainer.spill_folder, evicted)]
    if trainer.replicas.rank:
        return claims
    if output.suffix.lower() == SAFETENSORS:
        size = sum(value.nbytes for value in trainer.variables.weights().values())
    else:
        size = _files(trainer, output).nbytes
    claims.append(Claim("the trained model", output, size))
    if checkpoint is not None:
        size = saves * mutable_bytes(executables)
        claims.append(Claim("checkpoints" if saves > 1 else "a checkpoint", checkpoint, size))
    return claims


def _files(trainer: Trainer, path: Path) -> ModelFiles | FolderFiles:
    weights = trainer.variables.weights()
    if _is_folder(trainer, path):
        return checkpoint_files(trainer.model, weights, path)
    sizes = {name: value.nbytes for name, value in weights.items()}
    return trainer.model.exported(sizes, data_files(path)[0].name)
