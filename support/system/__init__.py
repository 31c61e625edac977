"""The calls that only Linux has, each with a fallback for other POSIX systems.

No other module makes such a call: Ruff bans them there.
"""

import ctypes
import sys

IS_LINUX = sys.platform == "linux"

LOOPBACK_INTERFACE = "lo" if IS_LINUX else "lo0"

LIBC = ctypes.CDLL(None)
