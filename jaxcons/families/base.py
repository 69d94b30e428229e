"""What a family declares. In canonical form one observation y costs `A(η) − y η`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons import noise
from jaxcons.arrays import Numeric, inner, machine_eps, varying_like
from jaxcons.pytree import Node
from jaxcons.requirements import Requirement, finite

MAX_INTERCEPT_STEPS = 100


class Family(Node, ABC):
    """The base of families, given by the log-partition function A. All methods act entrywise.

    >>> float(families.Poisson().mean(jnp.log(4.0)))
    4.0
    """

    #: The closed range of y, whose interior is the range of the mean.
    support: ClassVar[tuple[float, float]] = (-jnp.inf, jnp.inf)
    #: The least k with |A‴| ≤ k A″. It is 0 only if A is quadratic.
    concordance: ClassVar[float] = jnp.inf
    #: False if one observation is a row of y, whose cost ignores a shift of its whole row of η.
    entrywise: ClassVar[bool] = True
    #: Whether the noise has a scale, `sigma`, that the mean does not set.
    free_scale: ClassVar[bool] = False

    @property
    def canonical(self) -> bool:
        """Whether η is the natural parameter, so that the loss is `A(η) − y η`."""
        return True

    @property
    def eta_limit(self) -> float:
        """The loss is finite only for η below this."""
        return jnp.inf

    @property
    def admitted(self) -> str:
        """What `admits` asks, in words that follow "y must"."""
        low, high = self.support
        return f"lie in [{low:g}, {high:g}] for the {type(self).__name__} family"

    def admits(self, y: Numeric) -> Numeric:
        """A mask of the valid responses; a NumPy one for a NumPy y."""
        low, high = self.support
        return (y >= low) & (y <= high)

    def conditions(self, y: Numeric, name: str = "y") -> Iterator[Requirement]:
        """All that is asked of the responses."""
        yield finite(name, y)
        yield Requirement(name, self.admitted, y, self.admits(y))

    def classes(self, y: Array) -> np.ndarray | None:
        """A label for each row of y, if the responses are classes."""
        values = np.asarray(y)
        if not self.entrywise:
            return values.argmax(axis=1)
        return values if values.ndim == 1 and np.isin(values, self.support).all() else None

    @abstractmethod
    def log_partition(self, eta: Array) -> Array:
        """`A(η)`."""

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """`A′(η)`."""

    @abstractmethod
    def variance(self, eta: Array) -> Array:
        """`A″(η)`."""

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """The inverse of `mean`."""

    @abstractmethod
    def fenchel_young(self, eta: Array, y: Array, residual: Array | float) -> Array:
        """`A(η) + A*(m) − m η ≥ 0` at `m = y + residual`; infinite for m outside the support.

        With no residual it is half the deviance. It must not cancel large terms.
        """

    def half_deviance(self, eta: Array, y: Array) -> Array:
        """`fenchel_young` with no residual, which a family may have a quicker way to."""
        return self.fenchel_young(eta, y, 0.0)

    def loss(self, eta: Array, y: Array) -> Array:
        """The cost of one observation, `A(η) − y η`."""
        return self.log_partition(eta) - y * eta

    def residual(self, eta: Array, y: Array) -> Array:
        """The derivative of `loss` in η, `A′(η) − y`."""
        return self.mean(eta) - y

    def curvature(self, eta: Array, y: Array) -> Array:
        """The second derivative of `loss` in η, `A″(η)`."""
        return self.variance(eta)

    def steepness(self, eta: Array) -> Array:
        """A k with `A(η + t) − A(η) − t A′(η) ≥ A″(η) t² / (2 + k |t|)` for every t."""
        return jnp.full_like(eta, self.concordance)

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        """The b that minimizes `Σ wᵢ loss(ηᵢ + b, yᵢ)`, for weights that sum to 1.

        There the fitted mean equals the observed mean. Newton's method runs on the link scale,
        where one step is exact for the Gaussian and the Poisson, and bisects whenever a step
        would leave the bracket.
        """
        counted = weights > 0
        target = self.link(inner(weights, y))
        eta = jnp.where(counted, eta, inner(weights, eta))
        guess = target - inner(weights, eta)
        if self.concordance == 0:
            # The second pass recovers the digits that a large mean took from the first.
            return guess - inner(weights, self.residual(eta + guess, y))

        def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
            shift, low, high, _, steps = state
            fitted = self.link(inner(weights, self.mean(eta + shift)))
            low, high = (
                jnp.where(fitted < target, shift, low),
                jnp.where(fitted < target, high, shift),
            )
            slope = inner(weights, self.variance(eta + shift)) / self.variance(fitted)
            newton = shift + (target - fitted) / slope
            inside = (low <= newton) & (newton <= high)
            moved = jnp.where(inside, newton, (low + high) / 2)
            # Newton's method squares the error; bisection only halves it.
            error = jnp.where(inside, (moved - shift) ** 2, high - low)
            return moved, low, high, error, steps + 1

        def unsettled(state: tuple[Array, ...]) -> Array:
            shift, _, _, error, steps = state
            return (error > machine_eps(eta) * (1 + jnp.abs(shift))) & (steps < MAX_INTERCEPT_STEPS)

        low, high = target - eta.max(), target - eta.min()
        start = varying_like((guess, low, high, high - low, jnp.array(0)), guess)
        return lax.while_loop(unsettled, refine, start)[0]

    def sample(self, key: Array, mean: Array, sigma: Array) -> Array:
        """Draw y with the given mean. Only a family with a free scale uses `sigma`."""
        raise NotImplementedError(f"{type(self).__name__} defines no `sample`")

    def noise_model(self, mean: Array, sigma: Array) -> noise.Noise:
        """A tail bound that the draws of `sample` obey."""
        raise NotImplementedError(f"{type(self).__name__} defines no `noise_model`")


def poisson_divergence(log_mean: Array, count: Array) -> Array:
    """`μ − m + m log(m/μ)`, written as `m (eᵗ − 1 − t)` where those terms would cancel."""
    t = log_mean - jnp.log(jnp.where(count > 0, count, 1))
    near = count * (jnp.expm1(t) - t)
    far = jnp.exp(log_mean) - count * (1 + t)
    return jnp.where(count < 0, jnp.inf, jnp.where((count > 0) & (t < 1), near, far))
