"""Installing plugins for one test, by folders on the path."""

import sys
from contextlib import ExitStack, contextmanager
from importlib import invalidate_caches
from pathlib import Path
from unittest import mock

from abele.dialects.plugins import PLUGIN_OPS, PLUGIN_PASSES, load_plugins
from abele.dialects.reference.semantics import SEMANTICS
from abele.frontend.onnx.ops import RULES as IMPORT_RULES
from abele.frontend.onnx.rules import PLUGIN_OP_TYPES
from abele.passes.analysis.tiling import TILING_RULES
from abele.passes.decompose import DECOMPOSITIONS
from abele.passes.training.autodiff.rules import RULES
from abele.passes.utils.scalar_forms import SCALAR_FORMS
from abele.support import plugins

TOY = Path(__file__).with_name("plugin")
_TABLES = SEMANTICS, IMPORT_RULES, RULES, TILING_RULES, SCALAR_FORMS, DECOMPOSITIONS


def write_plugin(folder, name, source, group="abele.plugins", attribute=""):
    info = Path(folder, f"{name}-1.dist-info")
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {name}{attribute}\n")
    Path(folder, f"{name}.py").write_text(source)
    return Path(folder).absolute()


def _forget():
    invalidate_caches()
    for cached in (load_plugins, plugins.installed_plugins, plugins._first_hash):
        cached.cache_clear()


@contextmanager
def installed(*folders):
    """A block in which the folders' plugins are installed. It undoes all that is registered."""
    with ExitStack() as stack:
        for table in (*_TABLES, PLUGIN_OPS, PLUGIN_PASSES):
            stack.enter_context(mock.patch.dict(table))
        stack.enter_context(mock.patch.object(sys, "path", [*map(str, folders), *sys.path]))
        for undo in (_forget, PLUGIN_OP_TYPES.clear, plugins.SCRIPT_NAMES.clear):
            stack.callback(undo)
        for path in (path for folder in folders for path in Path(folder).glob("*.py")):
            stack.callback(sys.modules.pop, path.stem, None)
        _forget()
        yield
