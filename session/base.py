"""What the sessions for inference and for training share."""

from collections.abc import Mapping
from contextlib import suppress
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..protocol.feeds import ArrayType, as_array, fixed_shapes, open_inputs
from ..protocol.options import Options
from ..protocol.request import CompileRequest
from ..protocol.results import ScheduledOp
from ..protocol.service import CompilerService
from ..support.dtypes import Array, StaticShape
from ..support.errors import InputError, NeedsElementsError, OptionError
from ..support.system.files import OWN_DESCRIPTORS, shared_descriptors
from .model import Model
from .programs import ProgramCache


class Session:
    """A model and its loaded programs, which last until the session is closed."""

    _FIRST_CALL: ClassVar[str]
    """The method that gives the session its shapes."""

    _label_shape: StaticShape = ()
    """The shape that one example's labels are expected to have, until a batch tells."""

    def __init__(self, model: Model, programs: ProgramCache):
        self._model, self._programs = model, programs
        self._signature = model.signature
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @property
    def compilations(self) -> int:
        """The number of programs that have been compiled, or read from the disk cache."""
        return sum(programs.compilations for programs in self._programs.siblings)

    @property
    def fixed_sizes(self) -> dict[str, str]:
        """The dimensions that a program could not leave open, each with the reason."""
        return {name: why for each in self._programs.siblings for name, why in each.fixed.items()}

    def weight(self, name: str) -> Array:
        """A copy of a weight's present value, in the model's own layout."""
        return self._programs.weight(name)

    def ir(self, after: str | None = None) -> str:
        """The IR after the named pass, or after all of them, of the program last run."""
        text = self._model.ask(CompilerService.ir, self._latest_request(), after)
        # Another process may run the text, and must find this one's copy of a model in memory.
        return text.replace(f'"{OWN_DESCRIPTORS}/', f'"{shared_descriptors()}/')

    def schedule(self) -> list[ScheduledOp]:
        """The main function's ops in order, just before lowering, of the program last run."""
        return self._model.ask(CompilerService.schedule, self._latest_request())

    def close(self) -> None:
        """Stops the worker threads and frees the weights. Leaving a `with` block does so too."""
        self._programs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _arrays(self, input_feed: Mapping[str, ArrayLike]) -> dict[str, Array]:
        if not hasattr(input_feed, "items"):
            given = type(input_feed).__name__
            raise InputError(f"the inputs must be a dict from names to arrays, got {given}")
        return {
            name: value
            if type(value) is np.ndarray and value.dtype.isnative
            else as_array(name, value, self._signature)
            for name, value in input_feed.items()
        }

    def _prepare(self) -> None:
        """Does what needs no inputs, so that a refusal comes at once."""
        if (shapes := fixed_shapes(self._signature)) is not None:
            dtypes = {info.name: np.dtype(info.dtype) for info in self._signature.inputs}
            with suppress(NeedsElementsError):
                types = {name: ArrayType(shapes[name], dtypes[name]) for name in shapes}
                self._programs.specialize(types, self._label_shape).program.make_resident()

    def _latest_request(self) -> CompileRequest:
        if latest := self._programs.latest:
            return self._model.budget.applied(latest.request)
        if (shapes := fixed_shapes(self._signature)) is None:
            raise InputError(
                f"the IR depends on the shape of {open_inputs(self._signature)}; "
                f"call {self._FIRST_CALL} first, and its shapes will be used"
            )
        return self._model.budget.applied(self._programs.request_for(shapes))


def checked_options(options: object) -> Options:
    if not isinstance(options, Options | None):
        raise OptionError(f"options must be an abele.Options, got {type(options).__name__}")
    return options or Options()
