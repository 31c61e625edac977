"""The `exchange` dialect: all that moves data into a program, out of it, or between its devices.

Each op and attribute of the modules below is part of it.
"""

from ..definition import dialect_of
from .collectives import *
from .streams import *
from .transfers import *

Exchange = dialect_of("exchange", globals())
