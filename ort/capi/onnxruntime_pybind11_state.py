"""The module that has onnxruntime's exceptions, beside its options and enumerations."""

from abele.onnxruntime import *
from abele.onnxruntime.errors import *
