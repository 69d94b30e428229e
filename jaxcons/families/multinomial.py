"""Responses that fall in one of several classes."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons import noise
from jaxcons.arrays import Numeric, inner, machine_eps, matmul, varying_like
from jaxcons.control import select
from jaxcons.families.base import MAX_INTERCEPT_STEPS, Family, poisson_divergence
from jaxcons.requirements import Requirement
from jaxcons.softmax_hessian import intercept_inverse

_SUM_TOLERANCE = 1e-5  # Proportions may have been stored in float32.
_SAFE_STEP = 0.25  # Over so short a step the curvature changes too little to overshoot.


class _Search(NamedTuple):
    shift: Array
    value: Array
    step: Array
    radius: Array
    steps: Array


class Multinomial(Family):
    """`A(η) = log Σₖ exp ηₖ`: softmax regression. A row of y is one-hot, or holds proportions.

    The classes lie along the last axis, and `loss` and `fenchel_young` give terms that add
    along it. Adding a number to a whole row of η changes nothing, so `link` and the intercept
    take the row that sums to zero.

    >>> print(families.Multinomial().mean(jnp.log(jnp.array([1.0, 1.0, 2.0]))).round(4))
    [0.25 0.25 0.5 ]
    """

    support = (0.0, 1.0)
    concordance = 2.0  # A third moment is at most the range, `2 max |t|`, times the second.
    entrywise = False

    def conditions(self, y: Numeric, name: str = "y") -> Iterator[Requirement]:
        if y.ndim != 2 or y.shape[1] < 2:
            raise ValueError(
                f"the Multinomial family needs {name} of shape (samples, classes), not {y.shape}; "
                "one-hot a vector of labels with `labels[:, None] == np.unique(labels)`"
            )
        yield from super().conditions(y, name)
        sums = y.sum(axis=1)
        must = "be 1 for the Multinomial family"
        yield Requirement(f"{name}.sum(axis=1)", must, sums, abs(sums - 1.0) <= _SUM_TOLERANCE)

    def log_partition(self, eta: Array) -> Array:
        return jax.nn.logsumexp(eta, axis=-1)

    def mean(self, eta: Array) -> Array:
        return jax.nn.softmax(eta, axis=-1)

    def variance(self, eta: Array) -> Array:
        log_mean = _log_softmax(eta)
        return -jnp.exp(log_mean) * jnp.expm1(log_mean)

    def link(self, mean: Array) -> Array:
        return jnp.log(mean) - jnp.log(mean).mean(axis=-1, keepdims=True)

    def loss(self, eta: Array, y: Array) -> Array:
        return -y * jax.nn.log_softmax(eta, axis=-1)

    def residual(self, eta: Array, y: Array) -> Array:
        # A probability near 1 has lost its last digits, but the other classes still hold them.
        fitted = self.curvature(eta, y)
        others = jnp.where(fitted > 0.75, 0, fitted - y)
        return jnp.where(fitted > 0.75, -others.sum(axis=-1, keepdims=True), others)

    def curvature(self, eta: Array, y: Array) -> Array:
        """The m in a row's second derivative, `diag(m) − m mᵀ / Σm`."""
        # The row's own sum makes all this exact for proportions that were rounded.
        return y.sum(axis=-1, keepdims=True) * self.mean(eta)

    def fenchel_young(self, eta: Array, y: Array, residual: Array | float) -> Array:
        log_fitted = jnp.log(y.sum(axis=-1, keepdims=True)) + _log_softmax(eta)
        return poisson_divergence(log_fitted, y + residual)

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        """Newton's method within a trust region, since a class may start with no probability."""
        weights = weights[:, None]
        eta = jnp.where(weights > 0, eta, 0)

        def advance(state: _Search) -> _Search:
            shift, length = state.shift + state.step, jnp.abs(state.step).max()
            value = inner(weights, self.loss(eta + shift, y))
            pull = -jnp.sum(weights * self.residual(eta + shift, y), axis=0)
            mass = weights * self.curvature(eta + shift, y)
            # This damping keeps the step near the radius at most, and vanishes at the root.
            step = matmul(intercept_inverse(mass, jnp.abs(pull) / state.radius), pull)
            moved = _Search(shift, value, step, 4 * state.radius, state.steps + 1)
            shorter = _Search(state.shift, state.value, state.step / 4, length / 4, moved.steps)
            return select((value < state.value) | (length < _SAFE_STEP), moved, shorter)

        def unsettled(state: _Search) -> Array:
            # Newton's method squares the error, and the last step is still to be added.
            far = jnp.max(state.step**2) > machine_eps(eta) * (1 + jnp.abs(state.shift).max())
            return (far | (state.steps == 0)) & (state.steps < MAX_INTERCEPT_STEPS)

        guess = self.link(jnp.sum(weights * y, axis=0)) - jnp.sum(weights * eta, axis=0)
        one = jnp.ones((), eta.dtype)
        start = _Search(guess, jnp.inf * one, jnp.zeros_like(guess), 4 * one, jnp.array(0))
        end = lax.while_loop(unsettled, advance, varying_like(start, guess))
        return end.shift + end.step

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        labels = jax.random.categorical(key, jnp.log(mean))
        return jax.nn.one_hot(labels, mean.shape[-1], dtype=mean.dtype)

    def noise_model(self, mean: Array, sigma: Array) -> noise.Noise:
        return noise.Bounded(1.0)


def _log_softmax(eta: Array) -> Array:
    """Accurate even for a class whose probability rounds to 1."""
    top = jnp.arange(eta.shape[-1]) == eta.argmax(axis=-1, keepdims=True)
    below = eta - jnp.sum(eta, axis=-1, keepdims=True, where=top)
    return below - jnp.log1p(jnp.sum(jnp.exp(below), axis=-1, keepdims=True, where=~top))
