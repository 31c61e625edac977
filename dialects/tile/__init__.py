"""The `tile` dialect: a program as steps on strided views of memory, in the manner of Poplar.

Each op and attribute of the modules below is part of it.
"""

from ..definition import dialect_of
from .asynchronous import *
from .attention import *
from .blocks import *
from .cache import *
from .collectives import *
from .compute import *
from .control import *
from .linear import *
from .mapping import *
from .nests import *
from .ranges import *
from .storage import *
from .suppression import *
from .training import *
from .transfers import *
from .winograd import *

Tile = dialect_of("tile", globals())
