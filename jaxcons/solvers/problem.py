"""A loss and a regularizer, with all that can be worked out once for every λ."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.accelerated import Prox
from jaxcons.arrays import inner, machine_eps, ratio, root
from jaxcons.hessians import Hessian
from jaxcons.losses.base import Domain, Loss, Point
from jaxcons.regularizers import KL, Regularizer, Separable
from jaxcons.regularizers.on_symmetric import on_symmetric
from jaxcons.requirements import expect
from jaxcons.solvers.restart import Groundwork, Restart


class Problem(Groundwork):
    """The objective `L_n + λR`, for any λ. It has a `duality` only if R knows its conjugate too."""

    loss: Loss
    regularizer: Regularizer

    @classmethod
    def build(cls, loss: Loss, regularizer: Regularizer, restart: Restart | None = None) -> Self:
        known = Groundwork.of(loss) if restart is None else restart.groundwork(loss)
        null = known.null
        term = jax.eval_shape(regularizer.fenchel_young, null.params, null.gradient, null.value)
        problem = cls(**vars(known), loss=loss, regularizer=regularizer)
        return problem._replace(duality=None) if term is None else problem

    def with_model(self, loss: Loss) -> "Problem":
        """The problem for a stand-in of the loss, with `tol` in the same unit."""
        return Problem.build(loss, self.regularizer)._replace(null_deviance=self.null_deviance)

    def objective(self, point: Point, lam: Array) -> Array:
        """`L_n + λR`, less a constant."""
        return point.value + self.regularizer.times(lam, point.params)

    def hessian(self, point: Point) -> Hessian:
        return self.null_hessian if self.loss.quadratic else self.loss.hessian(point)

    def diagonal(self, point: Point) -> Array:
        return self.null_diagonal if self.loss.quadratic else self.hessian(point).diagonal()

    def prox(self, lam: Array) -> Prox:
        """The prox of `λR`."""
        return lambda v, step, *rest: self.regularizer.warm_prox(v, lam * step, *rest)

    def unsettled(self, lam: Array) -> Array:
        """Whether some coordinate is free, and only a careful gap can certify it."""
        settled = False if self.duality is None else self.duality.settled()
        return jnp.any(self.regularizer.free_at(lam, self.null.params) & ~jnp.asarray(settled))

    def residual(self, point: Point, lam: Array, memory: Any) -> Array:
        """The length of one proximal gradient step, free of the units of X and of y."""
        if self.loss.local_units:
            return self._local_residual(point, lam, memory)
        metric = step_metric(self.regularizer, self.null_diagonal)
        move = self._move(point, lam, memory, metric)
        return root(inner(metric * move, move) / (2 * self.null_deviance))

    def _local_residual(self, point: Point, lam: Array, memory: Any) -> Array:
        """The same in the units at θ, for a loss whose start may be far from it."""
        params, gradient, diagonal = point.params, point.gradient, self.diagonal(point)
        metric = step_metric(self.regularizer, diagonal)
        move = self._move(point, lam, memory, metric)
        length = inner(metric * move, move)
        if self.duality is None and not isinstance(self.regularizer, Separable):
            # So short a step hides the pull on the flattest coordinates, and no gap shows it.
            pull = diagonal.min() * self._move(point, lam, memory, diagonal.min())
            length = jnp.maximum(length, inner(ratio(pull, diagonal), pull))
        # Measure the step against its own terms, or against the loss where that is smaller, as
        # in a narrow valley. Either may fade, and must not lead on into rounding or underflow.
        terms = inner(diagonal * params, params)
        terms += inner(ratio(gradient, metric), gradient * (move != 0))
        value, eps = jnp.abs(point.value), machine_eps(move)
        size = jnp.minimum(terms, value) + eps ** (1 / 3) * (terms + value)
        size += jnp.finfo(move.dtype).tiny ** 0.5
        return root(length / jnp.fmin(size, 2 * self.null_deviance))

    def _move(self, point: Point, lam: Array, memory: Any, metric: Array) -> Array:
        step = ratio(jnp.ones_like(metric), metric)
        v = point.params - step * point.gradient
        return self.prox(lam)(v, step, memory, lam + jnp.inf)[0] - point.params


def check_pair(loss: Loss, regularizer: Regularizer) -> None:
    """Raise a ValueError unless these are a loss and a regularizer that suits it."""
    expect(loss, Loss, "loss", "losses.GLM(X, y)")
    expect(regularizer, Regularizer, "regularizer", "regularizers.L1()")
    regularizer.check_shape(loss.params_shape)


def on_domain(regularizer: Regularizer, domain: Domain, shape: tuple[int, ...]) -> Regularizer:
    """R as it applies to the θ of a loss, with any constraint that the loss puts on θ."""
    if Domain.SYMMETRIC in domain:
        return on_symmetric(regularizer, Domain.FREE_DIAGONAL in domain)
    if Domain.SIMPLEX in domain and not regularizer.on_simplex:
        if regularizer.constrained:
            raise ValueError("θ is a distribution, and cannot take a further constraint")
        return regularizer + 0 * KL(np.full(shape, 1 / np.prod(shape)))
    return regularizer


def is_smooth_on_face(regularizer: Regularizer) -> bool:
    """Whether R is smooth along the coordinates whose block is not zero."""
    return isinstance(regularizer, Separable) and regularizer.smooth_on_face


def step_metric(regularizer: Regularizer, diagonal: Array) -> Array:
    """The curvature that steps are scaled by: per coordinate, where the prox allows it."""
    return diagonal if isinstance(regularizer, Separable) else diagonal.max()
