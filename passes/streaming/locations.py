"""The locations of tensors as options of a pass."""

from dataclasses import dataclass
from typing import Self

from ...dialects.names import from_word, to_word
from ...support.conventions.location import Location, Locations
from ..base import Pass


def own_words(rules: Locations) -> str:
    """The locations of single tensors, as words `NAME@LOCATION`."""
    return " ".join(f"{to_word(name)}@{at.word}" for name, at in rules.own.items())


def own_locations(words: str) -> dict[str, Location]:
    """The inverse of `own_words`."""
    parts = (word.partition("@") for word in words.split())
    return {from_word(name): Location.parse(word) for name, _, word in parts}


@dataclass(frozen=True)
class LocationsPass(Pass):
    """A pass whose options are the locations of each class of tensors, and of single tensors."""

    weights: str = ""
    activations: str = ""
    optimizer_state: str = ""
    accumulators: str = ""
    own: str = ""
    io_tiles: bool = False

    @classmethod
    def of(cls, rules: Locations, io_tiles: bool) -> Self:
        classes = rules.weights, rules.activations, rules.optimizer_state, rules.accumulators
        weights, activations, state, accumulators = (location.word for location in classes)
        return cls(weights, activations, state, accumulators, own_words(rules), io_tiles)

    @property
    def rules(self) -> Locations:
        classes = self.weights, self.activations, self.optimizer_state, self.accumulators
        weights, activations, state, accumulators = map(Location.parse, classes)
        return Locations(weights, activations, state, accumulators, own_locations(self.own))
