"""The group lasso on disjoint groups, with the 2-norm or the ∞-norm within each."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcons.arrays import (
    Numeric,
    as_float,
    inner,
    level,
    machine_eps,
    magnitude,
    ratio,
    root,
    varying_like,
)
from jaxcons.inputs import as_parameter
from jaxcons.pytree import static
from jaxcons.regularizers.base import Feature, Norm, compiled
from jaxcons.regularizers.by_name import TakesNames
from jaxcons.regularizers.partition import Partition, flatten
from jaxcons.regularizers.separable import Separable
from jaxcons.requirements import Requirement, enforce, nonnegative
from jaxcons.scales import Blocks

_MAX_NEWTON_STEPS = 50


class Group(TakesNames, Norm, Separable):
    """The group lasso, `R(θ) = Σ_G w_G ‖θ_G‖`.

    Args:
        groups: lists of indices, which hold each coordinate exactly once. For a matrix they
            index rows, and by default each row is a group. For an estimator that is fitted to a
            data frame, they may be lists of column names.
        ord: the norm within a group: 2, or `inf` for the largest magnitude.
        weights: one per group, 1 by default. A weight of 0 leaves its group unpenalized.

    >>> float(reg.Group([[0, 1], [2]])([3.0, 4.0, -1.0]))
    6.0
    >>> print(reg.Group(ord=jnp.inf).prox([[3.0, -2.5], [0.5, 0.25]], 1.0))
    [[ 2.25 -2.25]
     [ 0.    0.  ]]
    """

    partition: Partition
    weights: Numeric | None
    ord: float = static()

    def __init__(
        self, groups: Iterable[Iterable[Any]] | None = None, ord: Any = 2, weights: Any = None
    ) -> None:
        if ord not in (2, np.inf, "inf"):
            raise ValueError(f"groups take ord=2 or ord=inf, not ord={ord!r}")
        weights = None if weights is None else as_parameter(weights, "weights")
        self._assign(partition=Partition(None, ()), weights=weights, ord=float(ord))
        if groups is not None:
            indices, labels = flatten(groups)
            if (counts := np.bincount(indices)).max() > 1:
                raise ValueError(
                    f"groups must not overlap, but index {counts.argmax()} repeats; "
                    "use OverlappingGroup or LatentGroup"
                )
            self._assign(partition=Partition.of(labels[np.argsort(indices)]))
            self._check_weights(labels[-1] + 1)
        enforce(*self.requirements())

    @classmethod
    def from_labels(cls, labels: Any, ord: Any = 2, weights: Any = None) -> Self:
        """Group the coordinates that share a label. `weights` follow the sorted labels.

        >>> float(reg.Group.from_labels(["age", "age", "smokes"])([3.0, 4.0, -1.0]))
        6.0
        """
        labels = np.asarray(labels)
        if labels.ndim != 1 or np.any(labels != labels):
            raise ValueError("labels must be a vector with one label per coordinate, and no NaN")
        return cls(_sharing_a_label(labels), ord, weights)

    def _arguments(self) -> dict[str, Any]:
        labels = self.partition.labels
        groups = None if labels is None else _sharing_a_label(labels)
        return {"groups": groups, "ord": self.ord, "weights": self.weights}

    def requirements(self) -> Iterator[Requirement]:
        if self.weights is not None:
            yield nonnegative("weights", self.weights)

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        sizes = self._lengths(params) if self.ord == 2 else self.partition.maxima(magnitude(params))
        return inner(self._weights(params), sizes)

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v, spread = as_float(v), self.partition.spread
        step = jnp.asarray(step, v.dtype)
        pull = step * spread(self._weights(v), v)
        if self.ord != 2:
            ceiling = spread(self._prox_ceilings(jnp.abs(v), pull), v)
            landed = jnp.where((jnp.abs(v) < ceiling) | (pull == 0), v, jnp.sign(v) * ceiling)
            return self._leaving(v, step, pull == 0, landed)
        if step.ndim == 0 or (self.partition.labels is None and step.shape == (len(v), 1)):
            return v * jnp.maximum(1 - ratio(pull, spread(self._lengths(v), v), 1), 0)
        return _shrink(self.partition, v, pull)

    def dual(self, w: ArrayLike) -> Array:
        return self.block_levels(as_float(w)).max()

    @property
    def keeps(self) -> Feature:
        return Feature.SIGNS

    @property
    def smooth_on_face(self) -> bool:
        return self.ord == 2

    def block_levels(self, z: Array) -> Array:
        sizes = self._lengths(z) if self.ord == 2 else self.partition.sums(jnp.abs(z))
        return self.partition.spread(level(sizes, self._weights(z)), z)

    def block_sums(self, values: Array) -> Array:
        return self.partition.spread(self.partition.sums(values), values)

    def curvature(self, params: Array) -> Array:
        return self.partition.spread(ratio(self._weights(params), self._lengths(params)), params)

    def free(self, params: Array) -> Array | None:
        if self.weights is None:
            return None
        return self.partition.spread(self._weights(params) == 0, params)

    def restrict(self, indices: Array) -> Self:
        partition, groups = self.partition.restrict(indices)
        weights = None if self.weights is None else jnp.asarray(self.weights)[groups]
        return self._replace(partition=partition, weights=weights)

    def blocks(self, params: Array) -> list[Blocks]:
        # The dual of the ∞-norm is the 1-norm, which is at most √|G| times the 2-norm.
        weights, power = self._weights(params), 0 if self.ord == 2 else 0.5
        return [
            Blocks(indices, weights[groups] / indices.shape[1] ** power, "l1" if power else "l2")
            for groups, indices in self.partition.members(params)
        ]

    def compatibility(self, params: Array) -> Array:
        active = self._weights(params) * (self.partition.maxima(jnp.abs(params)) > 0)
        return root(inner(active, active))

    def _lengths(self, values: Array) -> Array:
        return root(self.partition.sums(values**2))

    def _prox_ceilings(self, sizes: Array, pull: Array) -> Array:
        """Each group's largest entry τ after the prox: the root of `Σⱼ (|vⱼ| − τ)₊ / pullⱼ = 1`.

        Michelot's method solves for τ as if all the entries above the last τ stayed above. τ
        only rises, so it ends, exactly, and in fewer passes than a sort would take.
        """
        sums, give = self.partition.sums, ratio(jnp.ones_like(pull), pull)

        def solve(ceiling: Array, sizes: Array, give: Array) -> Array:
            above = jnp.where(sizes >= self.partition.spread(ceiling, sizes), give, 0)
            return ratio(sums(above * sizes) - 1, sums(above))

        def climb(state: tuple[Array, Array]) -> tuple[Array, Array]:
            higher = jnp.maximum(solve(state[0], *lax.stop_gradient((sizes, give))), state[0])
            return higher, jnp.where(jnp.any(higher > state[0]), state[1] - 1, 0)

        # The count is of the passes left, each of which drops at least one entry.
        start = varying_like((jnp.zeros_like(sums(sizes)), jnp.array(sizes.size + 1)), sizes * pull)
        ceiling = lax.while_loop(lambda state: state[1] > 0, climb, start)[0]
        # One more pass changes no value, and gives the derivative.
        again = solve(ceiling, sizes, give)
        return jnp.where(ceiling > 0, ceiling + (again - lax.stop_gradient(again)), 0)

    def _weights(self, params: Array) -> Array:
        count = self.partition.count(params)
        self._check_weights(count)
        return jnp.asarray(jnp.ones(count) if self.weights is None else self.weights, params.dtype)

    def _check_weights(self, count: int) -> None:
        if self.weights is not None and self.weights.shape != (count,):
            shape = self.weights.shape
            raise ValueError(f"there are {count} groups, but weights has shape {shape}")


def _sharing_a_label(labels: Numeric) -> list[np.ndarray]:
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])


@jax.custom_jvp
def _shrink(partition: Partition, v: Array, pull: Array) -> Array:
    """The prox of the groups' 2-norms, with a step times a weight, `pull`, for each coordinate.

    A group's norm ρ after it is the root of `Σⱼ vⱼ² / (ρ + pullⱼ)² = 1`, or 0. The sum to the
    power −1/2 is concave in ρ, and linear if the pulls are equal, so Newton's method climbs to
    the root from 0, and most often in a step or two.
    """
    sums = partition.sums

    def climb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        length, _, steps = state
        shifted = partition.spread(length, v) + pull
        squares = ratio(v, shifted) ** 2
        total = sums(squares)
        rise = ratio(total, sums(ratio(squares, shifted))) * jnp.maximum(root(total) - 1, 0)
        # The next error is about the square of this one.
        return length + rise, jnp.any(total > 1 + machine_eps(v) ** 0.75), steps + 1

    start = varying_like((jnp.zeros_like(sums(v)), jnp.array(True), jnp.array(0)), v * pull)
    length = lax.while_loop(lambda s: s[1] & (s[2] < _MAX_NEWTON_STEPS), climb, start)[0]
    length = partition.spread(length, v)
    return v * ratio(length, length + pull, 1)


@_shrink.defjvp
def _shrink_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (partition, v, pull), (_, change, pull_change) = primals, tangents

    def total(values: Array) -> Array:
        return partition.spread(partition.sums(values), v)

    landed = _shrink(*primals)
    length = root(total(landed**2))
    unit, shifted = ratio(landed, length), length + pull
    free = change - unit * pull_change
    weights = ratio(unit, shifted)
    growth = ratio(total(weights * free), total(weights * unit))
    return landed, ratio(length, shifted, 1) * free + weights * pull * growth
