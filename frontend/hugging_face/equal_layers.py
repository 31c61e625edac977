"""Finding the layers of a model that repeat an earlier one, so that each kind is traced once.

Tracing with open sizes takes seconds for a layer. A run at fixed sizes, on tensors without
elements, takes a hundredth of that, and shows which layers do the same ops on other weights.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .libraries import dispatch, fake_tensors, pytree, torch
from .unrolling import BEGIN, DOMAIN, END, SKIPPED, RepeatedLayer


@dataclass(eq=False)
class _Call:
    """What one call of a layer did."""

    layer: Any
    ops: list[str] = field(default_factory=list[str])
    """Each op with its operands, in words that do not depend on which layer this is."""

    places: dict[int, str] = field(default_factory=dict[int, str])
    """The words for the tensors that are the call's own, by their `id`."""

    names: list[str] = field(default_factory=list[str])
    """The graph's inputs and outputs among those, in the order of their first use."""

    results: int | None = None
    """The length of the tuple that it returns, if it returns one."""

    is_closed: bool = True
    """Whether it maps one hidden state to the next, and nothing else uses its own tensors."""


class _Recorder(dispatch.TorchDispatchMode):
    """A dispatch mode that notes the ops of each layer's call."""

    def __init__(self, names: Mapping[int, str]):
        dispatch.TorchDispatchMode.__init__(self)
        self.calls: list[_Call] = []
        self.owners: dict[int, _Call | None] = {}
        self._names, self._call = names, None
        self._alive: list[Any] = []
        """Every tensor, so that no `id` is used again."""

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = [self._word(x) for x in pytree.tree_leaves((args, kwargs))]
        results = op(*args, **(kwargs or {}))
        self._alive.append((args, kwargs, results))
        if call := self._call:
            call.ops.append(f"{op}{[*(kwargs or ())]}{operands}")
            for number, result in enumerate(pytree.tree_leaves(results)):
                call.places[id(result)] = f"%{len(call.ops)}.{number}"
                self.owners[id(result)] = call
        return results

    def _word(self, operand: Any) -> str:
        if not isinstance(operand, torch.Tensor):
            return repr(operand)
        call, key = self._call, id(operand)
        if key in self._names and key not in self.owners:
            self.owners[key] = call
            if call:
                call.places[key] = f"input {len(call.names)} {operand.shape}"
                call.names.append(self._names[key])
        if (owner := self.owners.get(key)) and owner is not call:
            owner.is_closed = False
        return call.places.get(key, f"@{key}") if call else ""

    def run_layer(self, layer: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        hidden = _hidden_state(args, kwargs)
        if self._call or not isinstance(hidden, torch.Tensor):
            return forward(*args, **kwargs)
        self._word(hidden)
        self._call = call = _Call(layer, places={id(hidden): f"hidden {hidden.shape}"})
        result = forward(*args, **kwargs)
        self._call = None
        self.calls.append(call)
        is_tuple = pytree.tree_structure(result).type is tuple
        call.results, first = (len(result), result[0]) if is_tuple else (None, result)
        if self.owners.get(id(first)) is call and first.shape == hidden.shape:
            call.ops.append(f"return {call.places[id(first)]} of {call.results}")
            del self.owners[id(first)]
        else:
            call.is_closed = False
        return result


def _hidden_state(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return args[0] if args else kwargs.get("hidden_states")


def _layers(module: Any) -> Iterator[Any]:
    """The members of the outermost lists of modules."""
    for child in module.children():
        yield from child if isinstance(child, torch.nn.ModuleList) else _layers(child)


@contextmanager
def dry_run(model: Any) -> Generator[None]:
    """A block in which ops compute only shapes, and whose changes to the model are undone."""
    states = [(x, x.__dict__.copy(), x._buffers.copy()) for x in model.modules()]
    with torch.no_grad(), fake_tensors.FakeTensorMode(allow_non_fake_inputs=True):
        yield
    for module, attributes, buffers in states:
        module.__dict__ = attributes | {"_buffers": buffers}


def skip_repeats(
    model: Any, run: Callable[[], Mapping[str, Any]], inputs: Mapping[str, Any]
) -> list[RepeatedLayer]:
    """Makes each layer that repeats another a mere marker, and marks the ends of that other.

    `run` calls the model and gives the graph's outputs. `inputs` are those of the graph's inputs
    that may belong to one layer: weights, and the past.
    """
    recorder = _Recorder({id(tensor): name for name, tensor in inputs.items()})
    forwards = {layer: layer.forward for layer in _layers(model)}
    with dry_run(model), recorder:
        for layer, forward in forwards.items():
            layer.forward = partial(recorder.run_layer, layer, forward)
        outputs = run()
    for name, tensor in outputs.items():
        if call := recorder.owners.get(id(tensor)):
            call.ops.append(f"output {call.places[id(tensor)]}")
            call.names.append(name)

    called = [call.layer for call in recorder.calls]
    firsts: dict[tuple[str, ...], int] = {}
    repeats: list[RepeatedLayer] = []
    for number, call in enumerate(recorder.calls):
        if not call.is_closed or called.count(call.layer) > 1:
            continue
        if (first := firsts.setdefault(tuple(call.ops), number)) != number:
            original = recorder.calls[first]
            original.layer.forward = partial(_marked, first, forwards[original.layer])
            call.layer.forward = partial(_skipped, number, call.results)
            repeats.append(
                RepeatedLayer(number, first, dict(zip(original.names, call.names, strict=True)))
            )
    return repeats


def _marker(kind: str, number: int, x: Any) -> Any:
    return torch.onnx.ops.symbolic(
        f"{DOMAIN}::{kind}", (x,), {"layer": number}, dtype=x.dtype, shape=x.shape, version=1
    )


def _marked(number: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    hidden = _hidden_state(args, kwargs)
    begun = _marker(BEGIN, number, hidden)
    result = forward(
        *(begun if x is hidden else x for x in args),
        **{name: begun if x is hidden else x for name, x in kwargs.items()},
    )
    if isinstance(result, torch.Tensor):
        return _marker(END, number, result)
    return _marker(END, number, result[0]), *result[1:]


def _skipped(number: int, results: int | None, *args: Any, **kwargs: Any) -> Any:
    hidden = _marker(SKIPPED, number, _hidden_state(args, kwargs))
    return hidden if results is None else (hidden, *[None] * (results - 1))
