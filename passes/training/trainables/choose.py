"""The choice of the variables that train, from their uses and from the user's names and globs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

from xdsl.dialects.builtin import ModuleOp

from ....dialects.diagnostics import warn
from ....dialects.graph import VariableOp
from ....dialects.graph.marks import ADAPTER, CONSTANT_NODE, DECLARED
from ....dialects.names import from_words
from ....dialects.syntax import flag
from ....dialects.types import dtype_of, size_of
from ....support.dtypes import is_float
from ....support.errors import ModelError
from ...analysis.blocks import main_block
from ...analysis.variables import variables_of
from ...base import Pass
from ...needs import A_LOSS, BEFORE_GRADIENTS, PROGRAM
from ...utils.streams import loss_output
from ..autodiff.rules import UNREACHED
from .kinds import WEIGHT, kind_by_use, kind_of
from .uses import Uses


@dataclass(frozen=True)
class Verdict:
    """Whether a variable trains, and the reason that `abele info` prints."""

    variable: VariableOp
    trains: bool
    reason: str
    is_guess: bool = False
    is_open: bool = False
    """Whether a checkpoint may overrule it: it is neither a plain weight nor the user's word."""


def _why_untrainable(variable: VariableOp, uses: Uses) -> str | None:
    """The reason why the variable cannot train whatever the user asks, if there is one."""
    if not is_float(dtype_of(variable.type)):
        return "not floats"
    if variable.frozen or size_of(variable.type) == 0:
        return "a constant"
    if variable.mutable or variable.sym_name.data in uses.assigned:
        return "state that the model updates itself"
    return None


def _by_default(variable: VariableOp, uses: Uses, has_initializers: bool) -> Verdict:
    if reason := _why_untrainable(variable, uses):
        return Verdict(variable, False, reason)
    if uses.differentiable.isdisjoint(uses.reads.get(variable.sym_name.data, ())):
        return Verdict(variable, False, UNREACHED)
    if ADAPTER in variable.attributes:
        return Verdict(variable, True, "a part of the adapter")
    if DECLARED in variable.attributes:
        return Verdict(variable, True, WEIGHT.description)
    by_use = kind_by_use(variable, uses)
    kind = kind_of(variable, by_use, uses, has_initializers)
    is_plain = kind.trains and by_use == WEIGHT and CONSTANT_NODE not in variable.attributes
    if variable.trainable:
        # Open all the same, as a checkpoint of an earlier release went by the guess alone.
        return Verdict(variable, True, "marked trainable", is_open=not is_plain)
    return Verdict(variable, kind.trains, kind.description, kind.is_guess, is_open=not is_plain)


def _matches(pattern: str, names: Collection[str], purpose: str) -> list[str]:
    if pattern in names:
        return [pattern]
    if matches := [name for name in names if fnmatchcase(name, pattern)]:
        return matches
    close = " or ".join(map(repr, get_close_matches(pattern, names)))
    remedy = f"did you mean {close}?" if close else "`abele info` lists the weights"
    raise ModelError(f"{pattern!r} matches no weight to {purpose}; {remedy}")


def judge_variables(
    module: ModuleOp, train: Sequence[str] = (), freeze: Sequence[str] = ()
) -> dict[str, Verdict]:
    """The verdict on each variable, by its name. Without a loss, every output counts as one.

    If `train` is given, only what it matches trains. A glob there passes over constants, such as
    running statistics, unless it matches nothing else. `freeze` beats `train`, but an exact name
    beats a glob. An adapter trains unless it is frozen, and all else only if `train` matches it.
    """
    uses, variables = Uses.of(module), variables_of(module).values()
    has_initializers = any(
        is_float(dtype_of(op.type)) and size_of(op.type) > 1 and CONSTANT_NODE not in op.attributes
        for op in variables
    )
    defaults = {op.variable_name: _by_default(op, uses, has_initializers) for op in variables}
    verdicts = dict(defaults)
    adapter = {op.variable_name for op in variables if ADAPTER in op.attributes}
    if train or adapter:
        asked = adapter.union(*(_matches(pattern, defaults, "train") for pattern in train))
        for name in defaults.keys() - asked:
            verdicts[name] = _overruled(defaults[name], "not asked for")
    for pattern in train:
        for name in _chosen(pattern, defaults, uses):
            default = defaults[name]
            reason = UNREACHED if default.reason == UNREACHED else f"asked for by {pattern!r}"
            is_open = default.is_open and name not in train
            verdicts[name] = Verdict(default.variable, True, reason, is_open=is_open)
    for pattern in freeze:
        for name in _matches(pattern, defaults, "freeze"):
            if name == pattern or name not in train:
                verdicts[name] = _overruled(verdicts[name], f"frozen by {pattern!r}")
    return verdicts


def _overruled(verdict: Verdict, reason: str) -> Verdict:
    """The verdict on a variable that the user keeps from training."""
    is_news = verdict.trains or verdict.is_guess
    return Verdict(verdict.variable, False, reason if is_news else verdict.reason)


def _chosen(pattern: str, defaults: Mapping[str, Verdict], uses: Uses) -> list[str]:
    names = _matches(pattern, defaults, "train")
    able = [name for name in names if _why_untrainable(defaults[name].variable, uses) is None]
    if not able:
        raise ModelError(f"{names[0]!r} cannot train: it is {defaults[names[0]].reason}")
    return [name for name in able if defaults[name].trains] or able


@dataclass(frozen=True)
class ChooseTrainablesPass(Pass):
    """Afterwards the variables that training changes are marked `trainable`, and no others are.

    By default they are the floats that get a gradient from the loss, and are `trainable` already
    or `declared`, have the `role` of a parameter, or have no role and are used as weights are.
    That leaves out most scalars, running statistics, masks, position tables and an input's mean
    and deviation. A `constant_node` trains only in a model that has no other float tensors.
    `train` and `freeze` change that, with percent-encoded names or globs. In a model with
    variables marked `adapter` only those train, and what `train` adds.
    """

    name = "graph-choose-trainables"
    needs = (*PROGRAM, A_LOSS, BEFORE_GRADIENTS)
    is_essential = True

    train: str = ""
    freeze: str = ""

    def rewrite(self, module: ModuleOp) -> None:
        loss_output(main_block(module))
        verdicts = judge_variables(module, from_words(self.train), from_words(self.freeze)).values()
        if not any(verdict.trains and verdict.reason != UNREACHED for verdict in verdicts):
            raise ModelError(
                "no weight would train; `abele info` gives the reason for each, and naming one "
                "as trainable overrides it"
            )
        for verdict in verdicts:
            variable = verdict.variable
            variable.trainable = flag(verdict.trains)
            if variable.remote and verdict.reason == UNREACHED and not (self.train or self.freeze):
                name = variable.variable_name
                warn(f"{name!r} is remote, so it cannot train; stream it afterwards", variable)
