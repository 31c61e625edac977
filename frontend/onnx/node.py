"""A node as its rule sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, helper

from ...dialects.graph.emitter import Elements
from ...dialects.graph.expr import Expr
from ...support.dims import Dim, Size
from ...support.dtypes import INT64, Array, DType, is_integer
from ...support.errors import ModelError
from .building.computed import ListEntry
from .building.importer import Importer, Unknown
from .building.value import OnnxValue
from .definitions.schema import Attributes, Schema
from .files.weights import StoredTensor, WeightStore

_T = TypeVar("_T")


def expect(condition: object, rule: str) -> None:
    """Refuses the model unless the condition holds. The caller's scope adds the node's name."""
    if not condition:
        raise ModelError(rule)


def whole(number: float | Dim) -> Size:
    """An element that is a whole number, as a size."""
    return number if isinstance(number, Dim) else int(number)


@dataclass(frozen=True)
class Node:
    """An ONNX node with its inputs imported, and typed access to its attributes.

    An attribute that the node leaves out has the default of the op's version.
    """

    proto: NodeProto
    schema: Schema
    attributes: Attributes
    inputs: Sequence[OnnxValue | None]
    importer: Importer
    store: WeightStore
    inline: Callable[[GraphProto, Sequence[OnnxValue]], list[OnnxValue]]
    """Emits a subgraph, given its inputs."""

    @property
    def version(self) -> int:
        """The opset in which the op last changed."""
        return self.schema.version

    def wants(self, output: int) -> bool:
        """Whether the node names this output or a later one."""
        return any(self.proto.output[output:])

    def has(self, name: str) -> bool:
        return name in self.attributes

    def _attribute(self, name: str) -> AttributeProto:
        expect(self.has(name), f"the attribute {name!r} is missing")
        return self.attributes[name]

    def integer(self, name: str, default: int | None = None) -> int:
        return self._attribute(name).i if default is None or self.has(name) else default

    def flag(self, name: str) -> bool:
        # Runtimes disagree on what any other number means.
        expect((value := self.integer(name, 0)) in (0, 1), f"{name} must be 0 or 1, got {value}")
        return bool(value)

    def real(self, name: str, default: float | None = None) -> float:
        return self._attribute(name).f if default is None or self.has(name) else default

    def text(self, name: str, default: str | None = None) -> str:
        if default is None or self.has(name):
            return self._attribute(name).s.decode(errors="replace")
        return default

    def texts(self, name: str) -> list[str]:
        strings = self.attributes[name].strings if self.has(name) else ()
        return [string.decode(errors="replace") for string in strings]

    def choice(self, name: str, options: Mapping[str, _T], default: str | None = None) -> _T:
        word = self.text(name, default)
        expect(word in options, f"{name} must be one of {', '.join(options)}, got {word!r}")
        return options[word]

    def keyword(self, name: str, *words: str) -> str:
        """A string attribute that must be one of `words`, of which the first is the default."""
        return self.choice(name, {word: word for word in words}, words[0])

    def weight(self, name: str) -> StoredTensor:
        return self.store.find(self._attribute(name).t)

    def graph(self, name: str) -> GraphProto:
        return self._attribute(name).g

    def input(self, name: str) -> Expr | None:
        for parameter, input in zip(self.schema.parameters, self.inputs, strict=False):
            if parameter.name.lower() == name and isinstance(input, Expr):
                return input
        return None

    def setting(self, name: str) -> Array | None:
        """An attribute, or the input that took its name in a later version of the op."""
        if self.has(name):
            return np.asarray(helper.get_attribute_value(self.attributes[name]))
        input = self.input(name)
        return input and self.static(input, f"its input {name!r}")

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        """A `setting` that lists integers."""
        if (array := self.setting(name)) is None:
            expect(default is not None, f"{name!r} is missing")
            return list(default or ())
        expect(is_integer(array.dtype) or not array.size, f"{name!r} must hold integers")
        return [int(element) for element in array.flat]

    def entries(self, name: str, default: Sequence[Size] | None = None) -> list[ListEntry]:
        """A `setting` that lists integers, which may be open sizes or depend on data."""
        if self.has(name) or (input := self.input(name)) is None:
            return [*(self.integers(name) if self.has(name) or default is None else default)]
        entries = self.entries_of(input, f"its input {name!r}")
        expect(is_integer(input.dtype) or not entries, f"{name!r} must hold integers")
        return entries

    def sizes(self, name: str, default: Sequence[Size] | None = None) -> list[Size]:
        """A `setting` that lists integers, which may be open sizes. Those from data are bound."""
        return self.bound(self.entries(name, default), f"each size in its input {name!r}")

    def bound(self, entries: Sequence[ListEntry], what: str) -> list[Size]:
        """The entries as sizes."""
        others = sum(isinstance(entry, Expr) for entry in entries) - 1
        return [self.importer.computed.size(entry, what, others) for entry in entries]

    def size(self, name: str) -> Size:
        """A `setting` that is one integer, which may be an open size."""
        values = self.sizes(name)
        expect(len(values) == 1, f"{name!r} must hold one integer, got {values}")
        return values[0]

    def reals(self, name: str) -> list[float]:
        """A `setting` that lists numbers. The list is empty if the setting is absent."""
        array = self.setting(name)
        return [] if array is None else [float(element) for element in array.flat]

    def single(self, name: str) -> int:
        """A `setting` that is one integer."""
        values = self.integers(name)
        expect(len(values) == 1, f"{name!r} must hold one integer, got {values}")
        return values[0]

    def entries_of(self, tensor: Expr, what: str) -> list[ListEntry]:
        """A small tensor's `elements`, with a scalar for each that depends on data."""
        importer, known = self.importer, self.importer.evaluate_sizes(tensor)
        if isinstance(known, Unknown) and importer.computed.serves(tensor, known):
            return importer.computed.entries(tensor)
        return [*self.elements(tensor, what)]

    def elements(self, tensor: Expr, what: str) -> list[float | Dim]:
        """The flat list of a tensor's known elements, in which whole numbers may be open sizes."""
        if isinstance(array := self.importer.evaluate_sizes(tensor), Unknown):
            raise self.importer.traced(tensor, array).error(what)
        return array.ravel().tolist()

    def static(self, tensor: Expr, what: str, may_specialize: bool = True) -> Array:
        """The elements of a tensor that must be known when compiling.

        If they depend on an input, and `may_specialize`, the error tells the session to compile for
        that input's elements.
        """
        if isinstance(array := self.importer.evaluate(tensor), Unknown):
            array = self.importer.traced(tensor, array)
            is_data = array.input and not may_specialize
            raise (Unknown(array.depends_on) if is_data else array).error(what)
        return array

    def is_zero(self, tensor: Expr) -> bool:
        """Whether all the elements are known to be zero."""
        value = self.importer.evaluate(tensor)
        return not isinstance(value, Unknown) and not value.any()

    def constant(
        self, values: Elements, dtype: DType = INT64, shape: Sequence[Size] | None = None
    ) -> Expr:
        emit = self.importer.emit
        return Expr(emit.constant(values, dtype, shape), emit)
