import os
from pathlib import Path

import pytest


@pytest.fixture
def folder(root):
    return Path(os.environ.get("ABELE_MODELS", root / "build" / "models"))
