"""From a model to a training step: its loss, its gradients and the update of its weights."""

from .add_optimizer import AddOptimizerPass
from .autodiff.differentiate import DifferentiatePass
from .expand_random import ExpandRandomPass
from .loss import SelectLossPass
from .recompute import RecomputePass
from .trainables import ChooseTrainablesPass

TRAINING_PASSES = (
    SelectLossPass,
    ChooseTrainablesPass,
    DifferentiatePass,
    RecomputePass,
    AddOptimizerPass,
    ExpandRandomPass,
)

__all__ = [
    "TRAINING_PASSES",
    "AddOptimizerPass",
    "ChooseTrainablesPass",
    "DifferentiatePass",
    "ExpandRandomPass",
    "RecomputePass",
    "SelectLossPass",
]
