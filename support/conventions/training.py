"""The names of a training step's streams and variables, which the passes and sessions share."""

from typing import Literal, get_args

LOSS = "loss"
CROSS_ENTROPY = "cross-entropy"
LABELS = "labels"
PREDICTIONS = "loss.predictions"
LOSS_WEIGHT = "loss.weight"
"""The divisor of a mean loss, by which a step counts when gradients are accumulated."""

DYNAMIC = -1
"""An open size in the shape of the labels."""

IGNORED_LABEL = -100
GRADIENT_SUFFIX = ".grad"
"""The ending that makes a weight's name the name of its gradient."""

STEP = "training.step"
"""The number of steps taken so far."""

IS_TRAINING = "abele.training"
"""The name of a model's own boolean that is true in a training step, whatever the file holds."""

SEED = "training.seed"
RATE = "training.rate"
WARMUP_STEPS = "training.warmup_steps"
TOTAL_STEPS = "training.total_steps"

WINDOW_WEIGHT = "training.window_weight"
"""The sum of `LOSS_WEIGHT` over the steps in the accumulators, or -1 if it is not known."""

FLUSH = "training.flush"
"""A flag that makes a run apply the accumulated gradients, in place of taking a step."""

REPLICA = "training.replica"
"""This replica's rank, which the machine or interpreter that runs the program binds."""

ACTIVE = "training.active"
"""A flag that is 0 on a replica that a short batch left without examples, to void its work."""

Role = Literal["velocity", "first_moment", "second_moment", "master", "accumulator"]
"""The kinds of state that an optimizer may keep for a weight."""


def state_name(role: Role, weight: str) -> str:
    """The name of the variable in which an optimizer keeps this kind of state for a weight."""
    return f"optimizer.{role}.{weight}"


def weight_of(name: str) -> str | None:
    """The weight whose optimizer state has this name, or None for another kind of name."""
    prefixes = (state_name(role, "") for role in get_args(Role))
    return next((name.removeprefix(x) for x in prefixes if name.startswith(x)), None)


def accumulator_name(weight: str) -> str:
    """The name of the variable in which a weight's gradients add up over several steps."""
    return state_name("accumulator", weight)


def is_accumulator(name: str) -> bool:
    return name.startswith(accumulator_name(""))
