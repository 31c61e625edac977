import os
import sys
from pathlib import Path

import lit.formats

config = globals()["config"]
here = Path(__file__).parent

config.name = "abele"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(here)
config.test_exec_root = str(here.parents[1] / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.environment["ABELE_CACHE_DIR"] = str(here.parents[1] / "build" / "cache")
plugin_path = [str(here.parent / "helpers" / "plugin"), config.environment["PYTHONPATH"]]
config.substitutions.append(("%{plugin_path}", os.pathsep.join(filter(None, plugin_path))))
