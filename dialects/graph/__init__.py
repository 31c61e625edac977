"""The `graph` dialect: tensors as values.

Each op and attribute of the modules below is part of it.
"""

from ..definition import dialect_of
from ..dims import DimsAttr as DimsAttr
from ..scalar import RemfOp as RemfOp
from ..scalar import YieldOp as YieldOp
from .blocks import *
from .emitter import Emitter as Emitter
from .enumerations import *
from .literal import *
from .location import *
from .ops.attention import *
from .ops.base import *
from .ops.cache import *
from .ops.call_mark import *
from .ops.constants import *
from .ops.dynamic import *
from .ops.elementwise import *
from .ops.fused import *
from .ops.indexing import *
from .ops.linear import *
from .ops.quantized import *
from .ops.ranges import *
from .ops.reduction import *
from .ops.shape import *
from .ops.storage import *
from .ops.suppression import *
from .ops.training import *
from .ops.variables import *
from .panels import *
from .placement import *
from .sources import *
from .window import *

Graph = dialect_of("graph", globals())
