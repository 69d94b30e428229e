"""Minimizing `L_n + λR`: one loop, the steps that it can take, and the duality gap."""

from jaxcons.solvers.null_fit import lambda_max
from jaxcons.solvers.solution import ConvergenceWarning, Solution, Status
from jaxcons.solvers.solve import solve, solve_path

__all__ = ["ConvergenceWarning", "Solution", "Status", "lambda_max", "solve", "solve_path"]
