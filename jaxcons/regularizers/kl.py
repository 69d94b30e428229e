"""The Kullback-Leibler divergence from a prior, on the simplex."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from jaxcons.arrays import Numeric, as_float, inner, level, machine_eps, ratio
from jaxcons.inputs import as_parameter
from jaxcons.regularizers.base import Norm, Regularizer, compiled
from jaxcons.requirements import Requirement, enforce, nonnegative
from jaxcons.roots import sign_change

_SUM_TOLERANCE = 1e-5  # Probabilities that were stored in float32 still sum to 1.
_NEWTON_STEPS = 6


class KL(Regularizer):
    """`R(θ) = Σⱼ θⱼ log(θⱼ / priorⱼ)` for a distribution θ, and infinite for any other θ.

    The scale is `c = R + 1`, with κ = 1.

    >>> print(f"{reg.KL([0.5, 0.5])([1.0, 0.0]):.4f}")
    0.6931
    """

    prior: Numeric

    def __init__(self, prior: Any) -> None:
        self._assign(prior=as_parameter(prior, "prior"))
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        yield nonnegative("prior", self.prior)
        total = self.prior.sum()
        yield Requirement("the sum of prior", "be 1", total, abs(total - 1) <= _SUM_TOLERANCE)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if self.prior.shape != shape:
            raise ValueError(
                f"KL has a prior of shape {self.prior.shape} for parameters of shape {shape}"
            )

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        logs = jnp.log(jnp.where(params > 0, params, 1)) - self._log_prior(params)
        divergence = jnp.maximum(inner(params, jnp.where(params > 0, logs, 0)), 0)
        on_simplex = jnp.all(params >= 0) & (jnp.abs(params.sum() - 1) <= _SUM_TOLERANCE)
        return jnp.where(on_simplex, divergence, jnp.inf)

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = as_float(v)
        prior, log_prior = self._prior(v), self._log_prior(v)
        step = jnp.asarray(step, v.dtype)
        shares = ratio(step, step.max(), 1)  # Steps may differ between coordinates.
        step = shares * jnp.maximum(step.max(), machine_eps(v) ** 2)
        v -= shares * jnp.max(v / shares, where=prior > 0, initial=-jnp.inf)

        def entries(shift: Array) -> Array:
            """The θ with `θ + step log(θ / prior) = v − shift · shares`."""
            target = jnp.where(
                prior > 0, (v - shift * shares) / step + log_prior - jnp.log(step), 0
            )
            return jnp.where(prior > 0, step * _wright_omega(target), 0)

        # At these two shifts every entry is above its prior, and below it.
        low, high = jnp.min((v - prior) / shares), jnp.max((v - prior) / shares)
        return self.feasible(entries(sign_change(lambda s: 1 - entries(s).sum(), low, high)))

    @property
    def scale(self) -> Norm:
        return _PlusOne(self)

    @property
    def kappa(self) -> float:
        return 1.0

    @property
    def constrained(self) -> bool:
        return True

    @property
    def on_simplex(self) -> bool:
        return True

    def feasible(self, params: Array) -> Array:
        prior = self._prior(params)
        mass = jnp.where(prior > 0, jnp.maximum(params, 0), 0)
        return jnp.where(mass.sum() == 0, prior, ratio(mass, mass.sum()))

    def on_boundary(self, params: Array) -> Array:
        return jnp.ones(params.shape, bool)

    def conjugate(self, z: Array, lam: Array) -> Array:
        """`(λR)*(z) = λ log Σⱼ priorⱼ exp(zⱼ / λ)`, which the Gibbs distribution attains."""
        log_prior = self._log_prior(z)
        top = jnp.max(z, where=log_prior > -jnp.inf, initial=-jnp.inf)
        return top + lam * logsumexp(log_prior - level(jnp.maximum(top - z, 0), lam))

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array]:
        penalty = lam * self(params)
        term = jnp.maximum(penalty + self.conjugate(z, lam) - inner(z, params), 0)
        rounding = 8 * machine_eps(z) * (penalty + lam + jnp.abs(z).max())
        return jnp.ones_like(term), term + rounding

    def _prior(self, like: Array) -> Array:
        self.check_shape(like.shape)
        return jnp.asarray(self.prior / self.prior.sum(), like.dtype)

    def _log_prior(self, like: Array) -> Array:
        prior = self._prior(like)
        return jnp.where(prior == 0, -jnp.inf, jnp.log(jnp.where(prior == 0, 1, prior)))


class _PlusOne(Norm):
    """`KL + 1`. It is no norm, but it has all that the theory asks of one."""

    divergence: KL

    posterior = "discrete"

    def __call__(self, params: ArrayLike) -> Array:
        return self.divergence(params) + 1

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        return self.divergence.prox(v, step)

    @compiled
    def dual(self, w: ArrayLike) -> Array:
        """`sup |<w, θ>| / (KL + 1)`: the least s with `log E exp(±w/s) ≤ 1` under the prior."""
        w = as_float(w)

        def slack(s: Array) -> Array:
            return s - jnp.maximum(*(self.divergence.conjugate(z, s) for z in (w, -w)))

        return sign_change(slack, jnp.zeros((), w.dtype), jnp.abs(w).max())

    def l1_factor(self, params: Array) -> Array:
        self.divergence.check_shape(params.shape)
        return jnp.ones((), params.dtype)


def _wright_omega(y: Array) -> Array:
    """The w with `w + log w = y`, by Newton's method on `log w`, from above."""
    log_w = jnp.where(y < 1, y, jnp.log(jnp.maximum(y, 1)))
    for _ in range(_NEWTON_STEPS):
        w = jnp.exp(log_w)
        change = (y - log_w - w) / (1 + w)
        log_w += change
    # The last change is below the rounding of a large logarithm.
    return w * (1 + change)
