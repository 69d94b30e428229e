"""Minimizing `L_n + λR`: one loop, the steps that it can take, the gap, and the derivative."""

from jaxcons.solvers.differentiability import Differentiability, differentiability
from jaxcons.solvers.null_fit import lambda_max
from jaxcons.solvers.solution import ConvergenceWarning, Solution, Status
from jaxcons.solvers.solve import solve, solve_path

__all__ = [
    "ConvergenceWarning",
    "Differentiability",
    "Solution",
    "Status",
    "differentiability",
    "lambda_max",
    "solve",
    "solve_path",
]
