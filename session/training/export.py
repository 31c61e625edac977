"""Writing a trained model, and the checks beforehand of its files and of disk space."""

from collections.abc import Sequence
from contextlib import suppress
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
from .outputs.adapter import ADAPTER_FILES, adapter_files
from .outputs.merged import merged_files
from .outputs.pretrained import PRETRAINED_FILES, pretrained_files, stored_tensors
from .outputs.recovered import BAND_BYTES, recovered_files, recovered_parameters
from .trainer import Trainer
from .variables import Values


def _is_folder(trainer: Trainer, path: Path) -> bool:
    """Whether an output is a folder, which only an adapter or a model's folder gives."""
    if path.suffix.lower() in (".onnx", ".mlir", SAFETENSORS):
        return False
    model = trainer.model
    return bool(
        trainer.has_adapter or model.record or (model.folder and model.folder.has_tokenizer)
    )


def check_export(trainer: Trainer, path: Path, sources: Sequence[Path] = ()) -> list[Path]:
    """The files that may be written, once they are known to harm nothing."""
    files = [path]
    if _is_folder(trainer, path):
        if not trainer.has_adapter:
            (stored_tensors if trainer.model.record else recovered_parameters)(trainer.model, path)
        names = ADAPTER_FILES if trainer.has_adapter else PRETRAINED_FILES
        check_folder(path, [*map(Path, trainer.model.files), *sources], [*map(Path, names)])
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
            transposes = _is_folder(trainer, path) and not (model.record or trainer.has_adapter)
            with (
                model.budget.reserve(model.export_bytes + transposes * BAND_BYTES),
                model.unchanged(),
            ):
                files, values = _files(trainer, weights, path)
                files.write(path, values, model.budget.memory is not None)

    with trainer.lock:
        trainer.variables.write(write, trainer.variables.weights(), "exported")
        trainer.warn_of_pending_steps()


def prepare_export(trainer: Trainer, output: Path | None) -> None:
    """Asks the compiler ahead for what an export needs: to `output`, or else in every form."""
    if trainer.replicas.rank:
        return
    if output is not None:
        if output.suffix.lower() != SAFETENSORS:
            _files(trainer, trainer.variables.weights(), output)
        return
    for name in ("model.onnx", "model"):
        # A form that the model does not have is refused when it is asked for.
        with suppress(OptionError, UnsupportedError):
            _files(trainer, trainer.variables.weights(), Path(name))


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
    weights = trainer.variables.weights()
    if output.suffix.lower() == SAFETENSORS:
        size = sum(value.nbytes for value in weights.values())
    else:
        size = _files(trainer, weights, output)[0].nbytes
    claims.append(Claim("the trained model", output, size))
    if checkpoint is not None:
        size = saves * mutable_bytes(executables)
        claims.append(Claim("checkpoints" if saves > 1 else "a checkpoint", checkpoint, size))
    return claims


def _files(
    trainer: Trainer, weights: Values, path: Path
) -> tuple[ModelFiles | FolderFiles, Values]:
    """The files of an output, and the values that fill their gaps."""
    model = trainer.model
    if _is_folder(trainer, path):
        if trainer.has_adapter:
            return adapter_files(model, trainer.adapted(weights), path)
        if model.record:
            return pretrained_files(model, weights, path), weights
        return recovered_files(model, trainer.stored(), weights, path)
    data_name = data_files(path)[0].name
    if trainer.has_adapter:
        return merged_files(model, trainer.adapted(weights), data_name)
    layout = model.exported({name: x.nbytes for name, x in weights.items()})
    return layout.named(data_name), weights
