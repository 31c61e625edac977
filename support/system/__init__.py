"""The calls that only Linux has, each with a fallback for other POSIX systems.

No other module makes such a call, or asks which system it runs on.
"""

import ctypes
import sys

IS_LINUX = sys.platform == "linux"

LIBC = ctypes.CDLL(None)
