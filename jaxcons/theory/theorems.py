"""Theorems 1 to 3. Each holds outright whenever the deviation is at most ε."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import as_float, as_parameter, machine_eps, ratio
from jaxcons.losses.base import Domain, Loss
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import Requirement, enforce, finite, nonnegative
from jaxcons.theory.rates import scale_of


class Bounds(NamedTuple):
    """What the theorems promise of a fit. An infinite bound promises nothing."""

    loss: Array  #: Theorem 1: `L(θ̂) − L(θ*)` is at most this.
    error: Array  #: Theorem 2: `‖θ̂ − θ*‖∞` is at most this, the paper's τ.
    signs: Array  #: Theorem 3: whether `threshold(θ̂, τ)` is sure to have the signs of θ*.


def bounds(
    expected_loss: Loss,
    regularizer: Regularizer,
    theta_star: Any,
    eps: Any,
    alpha: Any = 1.0,
    gap: Any = 0.0,
) -> Bounds:
    """The bounds on a fit at `λ = α ε` whose duality gap is ξ. ε, α and ξ broadcast.

        Theorem 1:  L(θ̂) − L(θ*) ≤ G = ε (α R(θ*) + c(θ*) + κ) + ξ
        Theorem 2:  ‖θ̂ − θ*‖∞ ≤ τ = b†(G),  where b(z) = ν z² / (2 + D z)
        Theorem 3:  thresholding at τ gives the signs of θ* if no nonzero |θ*ⱼ| is 2τ or less

    θ* must minimize `expected_loss`, from which ν and D come. Both bounds are infinite if
    α < 1, and τ also if the design has less than full column rank. With an intercept, the
    loss must be Gaussian, and L is taken at its best intercept.

    >>> expected = losses.GLM([[1.0], [-1.0]], [1.0, -1.0])
    >>> loss, error, signs = jc.bounds(expected, reg.L1(), [1.0], eps=0.01)
    >>> print(f"{loss:.3f} {error:.3f} {signs}")
    0.020 0.200 True
    """
    if expected_loss.intercept and not expected_loss.quadratic:
        raise ValueError(
            "an unpenalized intercept breaks Assumption B unless the loss is Gaussian; "
            "fit it as a penalized column of ones to keep the theorems"
        )
    if Domain.FREE_DIAGONAL in expected_loss.domain:
        raise ValueError("an unpenalized diagonal breaks Assumption B; pass penalize_diagonal=True")
    scale, start = scale_of(regularizer, expected_loss), expected_loss.start()
    given = {"theta_star": theta_star, "eps": eps, "alpha": alpha, "gap": gap}
    theta_star, eps, alpha, gap = (as_parameter(value, name) for name, value in given.items())
    if theta_star.shape != start.shape:
        raise ValueError(f"theta_star must have shape {start.shape}, not {theta_star.shape}")
    enforce(finite("theta_star", theta_star), nonnegative("eps", eps), nonnegative("alpha", alpha))
    enforce(Requirement("gap", "be non-negative", gap, gap >= 0))
    theta_star, eps, alpha, gap = (x.astype(start.dtype) for x in (theta_star, eps, alpha, gap))
    nu, reach = expected_loss.growth(theta_star)
    # Theorem 1 holds for any θ*; the others need the minimizer.
    minimizes = _is_minimizer(expected_loss, jnp.asarray(theta_star))
    enforce(minimizes._replace(holds=minimizes.holds | (nu == 0)))

    size = alpha * regularizer(theta_star) + scale(theta_star) + regularizer.kappa
    excess = jnp.where(alpha >= 1, eps * size + gap, jnp.inf)
    tau = (reach * excess + jnp.sqrt((reach * excess) ** 2 + 8 * nu * excess)) / (2 * nu)
    tau = jnp.where((nu > 0) & (excess < jnp.inf), tau, jnp.inf)
    weakest = jnp.min(jnp.abs(theta_star), where=theta_star != 0, initial=jnp.inf)
    return Bounds(excess, tau, weakest > 2 * tau)


def _is_minimizer(loss: Loss, theta_star: Array) -> Requirement:
    """A coarse test, which catches an empirical loss given in place of the expected one."""
    point = loss.evaluate(theta_star)
    fall = ratio(point.gradient**2, 2 * loss.hessian(point).diagonal())
    allowed = 1e-6 * loss.null_deviance(loss.null_point()) + (100 * machine_eps(fall)) ** 2
    must = "vanish, since θ* minimizes the expected loss"
    return Requirement("the gradient at theta_star", must, point.gradient, fall <= allowed)


def threshold(theta: Any, tau: Any) -> Array:
    """Theorem 3's estimate: keep the entries with `|θⱼ| > τ` and zero the others.

    >>> print(jc.threshold([0.5, -0.25, -1.0], 0.25))
    [ 0.5  0.  -1. ]
    """
    theta, tau = as_float(theta), as_parameter(tau, "tau")
    enforce(Requirement("tau", "be non-negative", tau, tau >= 0))
    return jnp.where(jnp.abs(theta) > tau, theta, 0)
