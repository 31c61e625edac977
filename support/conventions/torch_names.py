"""The names of PyTorch's modules and parameters, as recovered from an exported graph."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_GENERATED = re.compile(r"node_.*|.*(matmul|gemm|einsum)[^.]*", re.IGNORECASE)
"""The names that exporters give to nodes, which say nothing about modules."""

_CALL_NUMBER = re.compile(r"[_#]\d+(?=\.|$)")


class ExportedParameter(NamedTuple):
    """The weight of a graph that holds a parameter, or else its transpose."""

    weight: str
    is_transposed: bool


def module_of(node: str) -> str | None:
    """The PyTorch module that a node belongs to, by the node's name.

    `abele import` names a node after its module, and TorchScript's exporter after the path to it,
    as in `/encoder/layer.0/query/MatMul`.
    """
    if not node.startswith("/"):
        return None if _GENERATED.fullmatch(node) else node
    *scopes, _ = node[1:].split("/")
    # The scope of a Sequential's member repeats that of its parent.
    following = [*scopes[1:], ""]
    return ".".join(x for x, y in zip(scopes, following, strict=False) if not y.startswith(f"{x}."))


def without_call_numbers(module: str) -> str:
    """A module's name, less the numbers that tell its later calls from the first."""
    return _CALL_NUMBER.sub("", module)


def in_full(module: str, weights: Iterable[str]) -> str:
    """A module's name, with the prefix that the weights beside it have.

    A node's name lacks each outer module that is never called itself, as OPT's `model` is not.
    """
    outer, *inner = module.split(".")
    start = f".{outer}.{inner[0]}." if inner else ""
    prefixes = {f".{x}".partition(start)[0] for x in weights if start and start in f".{x}"}
    return f"{prefixes.pop()}.{module}"[1:] if len(prefixes) == 1 else module
