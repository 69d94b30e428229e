"""Fits that the theory makes for its own use."""

import warnings
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.losses import Loss
from jaxcons.regularizers import L1, Norm, Regularizer
from jaxcons.solvers import ConvergenceWarning, Solution, solve


def quiet_solve(loss: Loss, regularizer: Regularizer, lam: Any, **options: Any) -> Solution:
    """`solve`, for a caller that can do without convergence or reads the status itself."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return solve(loss, regularizer, lam, **options)


def has_support(regularizer: Regularizer, params: Array) -> bool:
    """Whether R may set some of θ to zero. A norm that is one block sets all of it, or none."""

    def selects(scale: Norm | None) -> bool:
        if scale is None or scale.posterior:
            return False
        blocks = scale.blocks(params)
        return not blocks or any(
            b.largest or b.indices.shape[1] < max(params.size, 2) for b in blocks
        )

    return any(selects(term.scale) for _, term in regularizer.summands())


def refit_on_support(
    loss: Loss, regularizer: Regularizer, solution: Solution, **options: Any
) -> Solution:
    """The unpenalized fit with the same zeros, within any constraint that R has."""
    params = lax.stop_gradient(solution.params)
    prohibitive = jnp.finfo(params.dtype).max ** 0.4
    keeps_zeros: Regularizer = L1(jnp.where(params == 0, prohibitive, 0))
    for _, term in regularizer.summands():
        keeps_zeros = keeps_zeros + 0 * term if term.constrained else keeps_zeros
    refit = quiet_solve(loss, keeps_zeros, 1.0, init=params, **options)
    return refit._replace(lam=jnp.zeros_like(refit.lam))
