"""Fits that the theory makes for its own use."""

import warnings
from typing import Any

from jaxcons.losses import Loss
from jaxcons.regularizers import Regularizer
from jaxcons.solvers import ConvergenceWarning, Solution, solve


def quiet_solve(loss: Loss, regularizer: Regularizer, lam: Any, **options: Any) -> Solution:
    """`solve`, for a caller that can do without convergence or reads the status itself."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return solve(loss, regularizer, lam, **options)
