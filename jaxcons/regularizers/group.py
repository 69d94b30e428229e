"""The group lasso on disjoint groups."""

from collections import Counter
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
    as_parameter,
    inner,
    machine_eps,
    ratio,
    root,
    varying_like,
)
from jaxcons.pytree import static
from jaxcons.regularizers.base import Blocks, Norm
from jaxcons.regularizers.separable import Separable, level
from jaxcons.requirements import Requirement, enforce, nonnegative

_MAX_NEWTON_STEPS = 50


class Group(Norm, Separable):
    """The group lasso, `R(θ) = Σ_G w_G ‖θ_G‖₂`.

    Args:
        groups: lists of indices, which hold each coordinate exactly once. For a matrix they
            index rows, and by default each row is a group.
        ord: the norm within a group; it must be 2.
        weights: one per group, 1 by default. A weight of 0 leaves its group unpenalized.

    >>> float(reg.Group([[0, 1], [2]])([3.0, 4.0, -1.0]))
    6.0
    """

    labels: Numeric | None  #: The group of each coordinate.
    weights: Numeric | None
    sizes: tuple[tuple[int, int], ...] = static()  #: Each group size, and how many have it.

    def __init__(
        self, groups: Iterable[Iterable[int]] | None = None, ord: float = 2, weights: Any = None
    ) -> None:
        if ord != 2:
            raise ValueError(f"Group supports only ord=2, not ord={ord}")
        weights = None if weights is None else as_parameter(weights, "weights")
        labels, sizes = None, []
        if groups is not None:
            labels = _labels(groups)
            sizes = np.bincount(labels).tolist()
        self._assign(labels=labels, weights=weights, sizes=tuple(sorted(Counter(sizes).items())))
        if labels is not None:
            self._check_weights(len(sizes))
        enforce(*self.requirements())

    @classmethod
    def from_labels(cls, labels: Any, ord: float = 2, weights: Any = None) -> Self:
        """Group the coordinates that share a label. `weights` follow the sorted labels.

        >>> float(reg.Group.from_labels(["age", "age", "smokes"])([3.0, 4.0, -1.0]))
        6.0
        """
        labels = np.asarray(labels)
        if labels.ndim != 1 or np.any(labels != labels):
            raise ValueError("labels must be a vector with one label per coordinate, and no NaN")
        _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return cls(np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1]), ord, weights)

    def requirements(self) -> Iterator[Requirement]:
        if self.weights is not None:
            yield nonnegative("weights", self.weights)

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        return inner(self._weights(params), root(self._sums(params**2)))

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = as_float(v)
        step = jnp.asarray(step, v.dtype)
        if step.ndim == 0:
            kept = 1 - ratio(step * self._weights(v), root(self._sums(v**2)), 1)
            return v * self._spread(jnp.maximum(kept, 0), v)
        pull = step * self._spread(self._weights(v), v)
        length = self._spread(self._prox_lengths(v, pull), v)
        return v * ratio(length, length + pull, 1)

    def dual(self, w: ArrayLike) -> Array:
        return self.block_levels(as_float(w)).max()

    def block_levels(self, z: Array) -> Array:
        return self._spread(level(root(self._sums(z**2)), self._weights(z)), z)

    def block_sums(self, values: Array) -> Array:
        return self._spread(self._sums(values), values)

    def curvature(self, params: Array) -> Array:
        return self._spread(ratio(self._weights(params), root(self._sums(params**2))), params)

    def free(self, params: Array) -> Array | None:
        return None if self.weights is None else self._spread(self._weights(params) == 0, params)

    def restrict(self, indices: Array) -> Self:
        # Each group is renamed after the position of one of its members, so there are as many
        # names as coordinates. Their sizes are not static, and only `blocks` would need them.
        labels = jnp.asarray(self.labels)[indices]
        renamed = (
            jnp.zeros(self._count(), labels.dtype)
            .at[labels]
            .max(jnp.arange(len(labels), dtype=labels.dtype))
        )
        weights = None if self.weights is None else jnp.asarray(self.weights)[labels]
        return self._replace(labels=renamed[labels], weights=weights, sizes=((0, len(labels)),))

    def blocks(self, params: Array) -> list[Blocks]:
        weights = self._weights(params)
        rows = jnp.arange(params.size).reshape(len(params), -1)
        if self.labels is None:
            return [Blocks(rows, weights)]
        labels = jnp.asarray(self.labels)
        order = jnp.lexsort((labels, jnp.bincount(labels, length=len(weights))[labels]))
        blocks = []
        for size, count in self.sizes:
            members, order = order[: size * count].reshape(count, size), order[size * count :]
            blocks.append(Blocks(rows[members].reshape(count, -1), weights[labels[members[:, 0]]]))
        return blocks

    def _prox_lengths(self, v: Array, pull: Array) -> Array:
        """Each group's norm ρ after the prox: the root of `Σⱼ vⱼ² / (ρ + pullⱼ)² = 1`, or 0.

        The sum to the power −1/2 is concave in ρ, and linear if the pulls are equal, so
        Newton's method climbs to the root from 0, and most often in a step or two.
        """

        def climb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            length, _, steps = state
            shifted = self._spread(length, v) + pull
            squares = ratio(v, shifted) ** 2
            total = self._sums(squares)
            rise = ratio(total, self._sums(ratio(squares, shifted))) * jnp.maximum(
                root(total) - 1, 0
            )
            # The next error is about the square of this one.
            return length + rise, jnp.any(total > 1 + machine_eps(v) ** 0.75), steps + 1

        start = varying_like(
            (jnp.zeros_like(self._sums(v)), jnp.array(True), jnp.array(0)), v * pull
        )
        return lax.while_loop(lambda s: s[1] & (s[2] < _MAX_NEWTON_STEPS), climb, start)[0]

    def _count(self) -> int:
        return sum(count for _, count in self.sizes)

    def _weights(self, params: Array) -> Array:
        count = len(params) if self.labels is None else self._count()
        self._check_weights(count)
        return jnp.asarray(jnp.ones(count) if self.weights is None else self.weights, params.dtype)

    def _check_weights(self, count: int) -> None:
        if self.weights is not None and self.weights.shape != (count,):
            shape = self.weights.shape
            raise ValueError(f"there are {count} groups, but weights has shape {shape}")

    def _sums(self, values: Array) -> Array:
        """One sum per group."""
        rows = values.reshape(len(values), -1).sum(axis=1)
        if self.labels is None:
            if values.ndim < 2:
                raise ValueError("Group() takes the rows of a matrix; for a vector, give `groups`")
            return rows
        if len(rows) != len(self.labels):
            raise ValueError(
                f"the groups cover coordinates 0 to {len(self.labels) - 1}, but there are "
                f"{len(rows)}; each must be in a group (give a group weight 0 to leave it free)"
            )
        return jax.ops.segment_sum(rows, self.labels, self._count(), mode="promise_in_bounds")

    def _spread(self, per_group: Array, like: Array) -> Array:
        """Each group's value at each of its coordinates."""
        rows = per_group
        if self.labels is not None:
            rows = per_group.at[self.labels].get(mode="promise_in_bounds")
        return jnp.broadcast_to(rows.reshape(-1, *[1] * (like.ndim - 1)), like.shape)


def _labels(groups: Iterable[Iterable[int]]) -> np.ndarray:
    """The group of each coordinate, once the groups are known to be a partition."""
    listed = groups if np.iterable(groups) else []
    members = [np.array(list(group) if np.iterable(group) else []) for group in listed]
    if not members or any(m.ndim != 1 or m.size == 0 or m.dtype.kind not in "iu" for m in members):
        raise ValueError(
            "groups must be non-empty lists of integer indices; "
            "for one label per coordinate, use Group.from_labels"
        )
    indices = np.concatenate(members).astype(int)
    distinct, counts = np.unique(indices, return_counts=True)
    if distinct[0] < 0:
        raise ValueError(f"group index {distinct[0]} is out of range: indices start at 0")
    if counts.max() > 1:
        raise ValueError(f"groups must not overlap, but index {distinct[counts.argmax()]} repeats")
    if distinct[-1] >= len(distinct):
        missing = np.argmax(distinct != np.arange(len(distinct)))
        raise ValueError(
            f"the groups reach index {distinct[-1]}, but no group covers coordinate {missing} "
            "(give a group weight 0 to leave it free)"
        )
    labels = np.repeat(np.arange(len(members), dtype=np.int32), [m.size for m in members])
    return labels[np.argsort(indices)]
