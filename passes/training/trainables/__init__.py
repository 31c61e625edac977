"""Which variables train, and why."""

from .choose import ChooseTrainablesPass, Verdict, judge_variables
from .lookalikes import training_warnings

__all__ = ["ChooseTrainablesPass", "Verdict", "judge_variables", "training_warnings"]
