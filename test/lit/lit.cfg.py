import atexit
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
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

# The abele-opt that tests find first is preloaded, unless their line gives it another PYTHONPATH.
folder = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, folder)
script, address = str(here / "preloaded.py"), str(folder / "socket")
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
server = subprocess.Popen(
    [sys.executable, script, "serve", address], env=config.environment, **pipes
)
atexit.register(server.communicate)
server.stdout.readline()
real = shlex.quote(shutil.which("abele-opt", path=config.environment["PATH"]))
(folder / "abele-opt").write_text(f"""#!/bin/sh
[ "$PYTHONPATH" = {shlex.quote(config.environment["PYTHONPATH"])} ] || exec {real} "$@"
exec {shlex.join([sys.executable, "-IS", script, "call", address])} "$@"
""")
(folder / "abele-opt").chmod(0o700)
config.environment["PATH"] = os.pathsep.join([str(folder), config.environment["PATH"]])
