import os
import tempfile

import lit.formats

config = globals()["config"]
config.name = "abele-softsign"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_exec_root = tempfile.mkdtemp()
config.environment = dict(os.environ)
