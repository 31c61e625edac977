"""The files of a folder, and the safe writing of a new one in its place."""

import os
import secrets
import shutil
from collections.abc import Collection, Generator
from contextlib import contextmanager
from pathlib import Path

from ..errors import OptionError
from ..interrupts import handlers_deferred
from ..messages import listed
from .destinations import real_path, sync_folder, writing

_CHECKPOINTS = ("model*.safetensors*", "pytorch_model*.bin*", "tf_model*.h5", "flax_model*.msgpack")


def files_in(folder: Path) -> list[Path]:
    """The files under a folder, relative to it. Hidden ones, such as Git's, are left out."""

    def fail(error: OSError) -> None:
        raise error

    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        # A link to a folder further up would never end.
        above = {real_path(path) for path in (Path(parent), *Path(parent).parents)}
        folders[:] = [x for x in folders if x[0] != "." and real_path(Path(parent, x)) not in above]
        found += [Path(parent, name).relative_to(folder) for name in names if name[0] != "."]
    return sorted(found)


def is_checkpoint(path: Path) -> bool:
    """Whether transformers keeps weights under this name."""
    return any(map(path.match, _CHECKPOINTS))


def check_folder(folder: Path, sources: Collection[Path], written: Collection[Path]) -> None:
    """Refuses a folder whose replacement would lose a source, or a file that is not written."""
    real = real_path(folder)
    for source in sources:
        if real_path(source).is_relative_to(real):
            raise OptionError(f"writing {folder} would overwrite {source}; choose another output")
        if real.is_relative_to(real_path(source)):
            raise OptionError(f"{folder} lies inside the model; choose an output beside it")
    if real.exists() and not real.is_dir():
        raise OptionError(f"{folder} is a file, and the output for a folder is a folder")
    held = (x.relative_to(real) for x in real.rglob("*") if x.is_symlink() or not x.is_dir())
    if others := sorted(str(path) for path in held if path not in written):
        raise OptionError(
            f"{folder} holds other files ({listed(others)}); remove them, or choose another output"
        )


def check_unused(folder: Path) -> None:
    """Refuses a destination that exists, unless it is an empty folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OptionError(f"{folder} exists; remove it, or choose another output")


@contextmanager
def replacing_folder(folder: Path) -> Generator[Path]:
    """Yields an empty folder that takes the place of `folder` if the block succeeds."""
    real = real_path(folder)
    new, old = (real.with_name(f".{secrets.token_hex(8)}.partial") for _ in range(2))
    with writing(folder):
        new.mkdir()
    try:
        yield new
        with writing(folder), handlers_deferred():
            if real.exists():
                shutil.copymode(real, new)
                real.rename(old)
            try:
                new.rename(real)
            except OSError:
                if old.exists():
                    old.rename(real)
                raise
            sync_folder(real.parent)
            shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)
