"""Finding a checkpoint's folder, and fetching from the hub only the files that an import reads."""

import sys
from pathlib import Path

from ...protocol.imported import COMPANIONS
from ...support.errors import Error, ModelError
from ...support.messages import reason
from .libraries import hub
from .pretrained import CONFIG, INDEX, PICKLES, WEIGHTS, pickled_weights, read_config, weight_files


def locate(source: str) -> Path:
    """The folder that `source` names, or else the hub's snapshot of the model of that name."""
    if (path := Path(source)).is_dir():
        return path
    if path.exists():
        raise ModelError("it is a file; give the checkpoint's folder")
    try:
        hub.utils.validate_repo_id(source)
    except ValueError:
        raise ModelError("there is no such folder, and it is no name on the hub") from None
    if not sys.stderr.isatty():
        hub.utils.disable_progress_bars()
    try:
        folder = Path(hub.snapshot_download(source, allow_patterns=[CONFIG, INDEX, *COMPANIONS]))
        # What is refused for its configuration is refused before the large files come.
        read_config(folder)
        files = weight_files(folder) if (folder / INDEX).exists() else [WEIGHTS]
        folder = Path(hub.snapshot_download(source, allow_patterns=files))
        if not (folder / files[0]).exists() and any(hub.file_exists(source, x) for x in PICKLES):
            raise pickled_weights()
    except Error:
        raise
    except Exception as error:
        raise ModelError(
            f"there is no such folder, and the hub does not give it ({reason(error)}); check the "
            "name, and for a private or gated model run `hf auth login`"
        ) from None
    return folder
