"""Theorems 1 to 3, and the fast rate. Each holds outright whenever the deviation is at most ε."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import as_float
from jaxcons.inputs import as_parameter
from jaxcons.losses.base import Domain, Loss
from jaxcons.regularizers import Norm, Regularizer
from jaxcons.requirements import NoGuarantee, Requirement, enforce, expect, finite, nonnegative
from jaxcons.theory import growth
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
    *,
    b: growth.Growth | None = None,
) -> Bounds:
    """The bounds on a fit at `λ = α ε` whose duality gap is ξ. ε, α and ξ broadcast.

        Theorem 1:  L(θ̂) − L(θ*) ≤ G = ε (α R(θ*) + c(θ*) + κ) + ξ
        Theorem 2:  ‖θ̂ − θ*‖∞ ≤ τ = b†(G)
        Theorem 3:  thresholding at τ gives the signs of θ* if no nonzero |θ*ⱼ| is 2τ or less

    By default b is `growth.of(expected_loss, theta_star)`, and θ* must minimize that loss. Both
    bounds are infinite if α < 1, and τ also if the design has less than full column rank. With
    an intercept, the loss must be Gaussian, and L is taken at its best intercept.

    >>> expected = losses.GLM([[1.0], [-1.0]], [1.0, -1.0])
    >>> loss, error, signs = jc.bounds(expected, reg.L1(), [1.0], eps=0.01)
    >>> print(f"{loss:.3f} {error:.3f} {signs}")
    0.020 0.200 True
    """
    theta_star, eps, alpha, gap = _premises(expected_loss, theta_star, eps, alpha, gap)
    scale = scale_of(regularizer, expected_loss)
    b = growth.of(expected_loss, theta_star) if b is None else b
    expect(b, growth.Growth, "b", "growth.StronglyConvex(1.0)")
    size = alpha * regularizer(theta_star) + scale(theta_star) + regularizer.kappa
    excess = jnp.where(alpha >= 1, eps * size + gap, jnp.inf)
    return _with_signs(excess, b.inverse(excess), theta_star)


def fast_bounds(
    expected_loss: Loss,
    regularizer: Regularizer,
    theta_star: Any,
    eps: Any,
    alpha: Any = 1.0,
    gap: Any = 0.0,
    *,
    nu: Any = None,
) -> Bounds:
    """`bounds` for a sparse θ*, whose error falls like ε and not like √ε. It bounds `‖θ̂ − θ*‖₂`.

        L(θ̂) − L(θ*) ≤ a ‖θ̂ − θ*‖₂ + ξ,  with a = (α + 1) ε Ψ

    so τ is the largest z with `b(z) ≤ a z + ξ`. Ψ² is the number of nonzero entries for `L1`, of
    nonzero groups for `Group`, and twice the rank for `Trace`. The size of θ* does not enter.

    When p > n, `nu` may give a restricted eigenvalue: your assumption that the excess loss of
    the fit is at least `ν ‖θ̂ − θ*‖₂² / 2`.

    >>> expected = losses.GLM([[1.0], [-1.0]], [1.0, -1.0])
    >>> print(f"{jc.fast_bounds(expected, reg.L1(), [1.0], eps=0.01).error:.3f}")
    0.040
    """
    theta_star, eps, alpha, gap = _premises(expected_loss, theta_star, eps, alpha, gap)
    scale_of(regularizer, expected_loss)
    psi = regularizer.compatibility(theta_star) if isinstance(regularizer, Norm) else None
    if psi is None or not expected_loss.linear_deviation:
        raise NoGuarantee(
            "the fast rate needs a loss with `L_n − L` linear in θ, and L1, Group, Trace or "
            "another norm that declares its `compatibility`"
        )
    b = growth.of(expected_loss, theta_star, 2) if nu is None else growth.StronglyConvex(nu)
    if not isinstance(b, growth.SelfConcordant):
        raise NoGuarantee("the fast rate needs a loss that is smooth at θ*; use `bounds`")
    slope = (alpha + 1) * eps * psi
    tau = jnp.where(alpha >= 1, b.inverse(gap, slope), jnp.inf)
    return _with_signs(jnp.where(tau < jnp.inf, slope * tau + gap, jnp.inf), tau, theta_star)


def threshold(theta: Any, tau: Any) -> Array:
    """Theorem 3's estimate: keep the entries with `|θⱼ| > τ` and zero the others.

    >>> print(jc.threshold([0.5, -0.25, -1.0], 0.25))
    [ 0.5  0.  -1. ]
    """
    theta, tau = as_float(theta), as_parameter(tau, "tau")
    enforce(Requirement("tau", "be non-negative", tau, tau >= 0))
    return jnp.where(jnp.abs(theta) > tau, theta, 0)


def breach_of_assumption_b(loss: Loss) -> str | None:
    """Why the theorems do not cover this loss, if a part of it is unpenalized."""
    if loss.intercept and not loss.quadratic:
        return (
            "an unpenalized intercept breaks Assumption B unless the loss is Gaussian; "
            "fit it as a penalized column of ones to keep the theorems"
        )
    if Domain.FREE_DIAGONAL in loss.domain:
        return "an unpenalized diagonal breaks Assumption B; pass penalize_diagonal=True"
    return None


def _premises(loss: Loss, theta_star: Any, eps: Any, alpha: Any, gap: Any) -> tuple[Array, ...]:
    """The numbers as arrays, once they and the loss are known to suit the theorems."""
    expect(loss, Loss, "expected_loss", "losses.GLM(X, mean of y)")
    if why := breach_of_assumption_b(loss):
        raise NoGuarantee(why)
    given, start = {"theta_star": theta_star, "eps": eps, "alpha": alpha, "gap": gap}, loss.start()
    theta_star, eps, alpha, gap = (as_parameter(value, name) for name, value in given.items())
    if theta_star.shape != start.shape:
        raise ValueError(f"theta_star must have shape {start.shape}, not {theta_star.shape}")
    enforce(finite("theta_star", theta_star), nonnegative("eps", eps), nonnegative("alpha", alpha))
    enforce(Requirement("gap", "be non-negative", gap, gap >= 0))
    return tuple(jnp.asarray(x, start.dtype) for x in (theta_star, eps, alpha, gap))


def _with_signs(excess: Array, tau: Array, theta_star: Array) -> Bounds:
    weakest = jnp.min(jnp.abs(theta_star), where=theta_star != 0, initial=jnp.inf)
    return Bounds(excess, tau, weakest > 2 * tau)
