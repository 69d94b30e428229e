"""Choosing λ and other hyperparameters by held-out loss: over a path, or by gradient."""

from jaxcons.tuning.alpha import TunedAlpha, tune_alpha
from jaxcons.tuning.descent import Trial, Tuned
from jaxcons.tuning.held_out import HeldOutLoss
from jaxcons.tuning.hyperparameters import tune
from jaxcons.tuning.path import CrossValidation, cross_validate

__all__ = [
    "CrossValidation",
    "HeldOutLoss",
    "Trial",
    "Tuned",
    "TunedAlpha",
    "cross_validate",
    "tune",
    "tune_alpha",
]
