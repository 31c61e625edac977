"""The public surface of abele, as a list of facts about each name, flag, pass and op.

A fact is something that a user may rely on, so a later release must state it too. The exception is
a fact that starts with `needs`: that is a demand on the user, and a later release may add none.
"""

import argparse
import inspect
from contextlib import redirect_stdout, suppress
from dataclasses import MISSING, fields, is_dataclass
from importlib.metadata import distribution
from importlib.util import find_spec
from io import StringIO
from typing import Literal, get_args, get_origin, get_type_hints
from unittest import mock

import abele
from abele.tools.universe import UNIVERSE

_NOT_OPERATORS = {"__init__", "__repr__", "__setattr__", "__delattr__"}
_EXTENSION_MEMBERS = {
    "BodyBuilder": "__call__ constant",
    "Expr": "shape dtype value apply wrap like exp sqrt maximum minimum where cast reshape "
    "transpose broadcast slice matmul sum mean",
    "Pass": "needs rewrite",
    "Site": "position shape x operand y g",
    "TensorOp": "__init__ infer_type",
}


def incompatibilities(old, new):
    """What a user of the surface `old` would trip over in `new`."""
    found = []
    for name, facts in old.items():
        if name not in new:
            found.append(f"{name} is gone")
            continue
        lost = [fact for fact in facts if fact not in new[name] and not fact.startswith("needs ")]
        added = [fact for fact in new[name] if fact not in facts and fact.startswith("needs ")]
        found += [f"{name} lost {fact}" for fact in lost] + [f"{name} {fact}" for fact in added]
    return found


def surface():
    return dict(sorted([*_python(), *_extension(), *_commands(), *_plugin()]))


def parameters(function):
    """How each argument can be given: `0: x` by position, `x=` by keyword, `x=1` by default."""
    facts = []
    for position, (name, item) in enumerate(inspect.signature(function).parameters.items()):
        if item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD):
            facts.append(f"{position}: *" if item.kind is item.VAR_POSITIONAL else "**")
            continue
        if item.kind is not item.KEYWORD_ONLY:
            facts.append(f"{position}: {name}")
        if item.kind is not item.POSITIONAL_ONLY:
            facts.append(f"{name}=")
        if item.default is item.empty:
            facts.append(f"needs {name}")
        elif repr(item.default) != "<factory>":
            facts.append(f"{name}={item.default!r}")
    return facts


def _fields(kind):
    """The default of each field of a dataclass, and the words that the field may be."""
    facts, hints = [], get_type_hints(kind)
    for item in fields(kind):
        if item.default_factory is not MISSING:
            facts.append(f"{item.name}={item.default_factory.__name__}()")
        elif item.default is not MISSING:
            facts.append(f"{item.name}={item.default!r}")
        else:
            facts += [f"{item.name}=", f"needs {item.name}"]
        facts += [f"{item.name} may be {word}" for word in _words(hints[item.name])]
    return facts


def _words(hint):
    if get_origin(hint) is Literal:
        return get_args(hint)
    return [word for part in get_args(hint) for word in _words(part)]


def _members(name, instance):
    """The methods, properties and operators of an object, and of its bases in abele."""
    own = [base for base in type(instance).__mro__ if base.__module__.startswith("abele.")]
    for member, value in {k: v for base in own[::-1] for k, v in vars(base).items()}.items():
        if member.startswith("_"):
            if member.endswith("__") and inspect.isfunction(value) and member not in _NOT_OPERATORS:
                yield f"{name}.{member}", []
        elif isinstance(value, property):
            yield f"{name}.{member}", ["get", "set"] if value.fset else ["get"]
        elif inspect.isfunction(value):
            yield f"{name}.{member}", parameters(getattr(instance, member))


def _exported(prefix, module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(value):
            yield from _exported(path, value)
        elif isinstance(value, type) and issubclass(value, Exception):
            bases = [b for b in value.__mro__[1:] if b is Exception or b.__name__ in abele.__all__]
            yield path, [f"is a {base.__name__}" for base in bases]
        else:
            facts = parameters(value) + (_fields(value) if is_dataclass(value) else [])
            yield path, [*dict.fromkeys(facts)]


def _python():
    yield from _exported("abele", abele)
    builder = abele.Builder()
    x = builder.input("x", (2,))
    builder.output("loss", abele.ops.sum(x * builder.variable("w", [1.0, 2.0])))
    with abele.InferenceSession(builder) as session, abele.TrainingSession(builder) as trainer:
        yield from _members("abele.InferenceSession", session)
        yield from _members("abele.TrainingSession", trainer)
        # Users meet these classes only as results, so each goes by the call that gives it.
        for call in ("get_inputs", "get_outputs", "schedule"):
            names = [item.name for item in fields(getattr(session, call)()[0])]
            yield f"abele.InferenceSession.{call}()[0]", names
    yield from _members("abele.backend.prepare()", abele.backend.prepare(builder))
    yield from _members("abele.Builder", builder)
    yield from _members("abele.Builder.input()", x)
    yield from _members("abele.Builder.remote_buffer()", builder.remote_buffer("rows", (2,)))


def _extension():
    """The names of `abele.extend`, and the members of its classes that its reference offers."""
    if find_spec("abele.extend") is None:
        return
    from abele import extend

    for name in extend.__all__:
        value = getattr(extend, name)
        is_called = inspect.isfunction(value) or value is extend.TilingAxis
        yield f"abele.extend.{name}", parameters(value) if is_called else []
    for name, members in _EXTENSION_MEMBERS.items():
        kind = getattr(extend, name)
        for member in members.split():
            if inspect.isfunction(value := getattr(kind, member, None)):
                yield f"abele.extend.{name}.{member}", parameters(value)
            elif value is not None or member in kind.__annotations__:
                yield f"abele.extend.{name}.{member}", []
    for name, value in vars(extend.graph).items():
        if name.endswith("Op") and getattr(value, "name", "").startswith("graph."):
            operands = value.get_irdl_definition().operands
            yield f"abele.extend.graph.{name}", [operand for operand, _ in operands]


def _commands():
    parse = argparse.ArgumentParser.parse_known_args
    for script in distribution("abele").entry_points.select(group="console_scripts"):
        spy = mock.patch.object(argparse.ArgumentParser, parse.__name__, autospec=True)
        with spy as calls, redirect_stdout(StringIO()), suppress(SystemExit):
            calls.side_effect = parse
            script.load()(["--help"])
        yield from _flags(script.name, calls.call_args_list[0].args[0])


def _flags(command, parser):
    facts, operands = [], 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _flags(f"{command} {name}", subparser)
            continue
        operands += not action.option_strings
        names = action.option_strings or [f"operand {operands}"]
        facts += [f"needs {names[0]}"] if action.required else []
        about = ["no value" if action.nargs == 0 else "a value"]
        about += ["repeats"] if isinstance(action, argparse._AppendAction) else []
        if action.nargs != 0 and action.default is not None:
            about.append(f"default {action.default}")
        about += [f"may be {choice}" for choice in action.choices or ()]
        yield from ((f"{command} {name}", about) for name in names)
    yield command, facts


def _plugin():
    for name, load in UNIVERSE.all_passes.items():
        yield f"pass {name}", _fields(load())
    for name, load in UNIVERSE.all_targets.items():
        yield f"target {name}", _fields(load())
    for load in UNIVERSE.all_dialects.values():
        for op in load().operations:
            yield f"op {op.name}", [*op.get_irdl_definition().properties]
        for attribute in load().attributes:
            yield f"attribute {attribute.name}", []
