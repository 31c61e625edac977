"""A dialect made of the classes that its package imports, so that none is listed by hand."""

from collections.abc import Mapping

from xdsl.ir import Attribute, Dialect, Operation


def dialect_of(name: str, namespace: Mapping[str, object]) -> Dialect:
    """The dialect of all ops and attributes in `namespace` whose names start with `name.`."""
    classes = [
        value
        for value in namespace.values()
        if isinstance(value, type)
        and issubclass(value, Operation | Attribute)
        and getattr(value, "name", "").startswith(f"{name}.")
    ]
    ops = [kind for kind in classes if issubclass(kind, Operation)]
    return Dialect(name, ops, [kind for kind in classes if issubclass(kind, Attribute)])
