"""Groups of coordinates, and sums over them that cost the same whatever the groups' sizes."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric
from jaxcons.pytree import Node, static
from jaxcons.regularizers.maps import check_cover
from jaxcons.requirements import refuse_traced


class Partition(Node):
    """Disjoint groups of the entries of a vector, or of the rows of a matrix."""

    labels: Numeric | None  #: The group of each coordinate; None makes each row a group.
    sizes: tuple[tuple[int, int], ...] = static()  #: Each group size, and how many have it.

    @classmethod
    def of(cls, labels: np.ndarray) -> Self:
        """From labels that use each of 0, 1, ..., M − 1."""
        return cls(labels, tuple(sorted(Counter(np.bincount(labels).tolist()).items())))

    def __repr__(self) -> str:
        return "rows" if self.labels is None else f"{sum(n for _, n in self.sizes)} groups"

    def count(self, like: Array) -> int:
        """The number of groups."""
        if self.labels is not None:
            check_cover(len(self.labels), like.shape)
            return sum(count for _, count in self.sizes)
        if like.ndim < 2:
            raise ValueError("Group() takes the rows of a matrix; for a vector, give `groups`")
        return len(like)

    def sums(self, values: Array) -> Array:
        """One sum per group."""
        count, rows = self.count(values), values.reshape(len(values), -1).sum(axis=1)
        if self.labels is None:
            return rows
        return jax.ops.segment_sum(rows, self.labels, count, mode="promise_in_bounds")

    def maxima(self, values: Array) -> Array:
        """One maximum per group, of values that are not negative."""
        count, rows = self.count(values), values.reshape(len(values), -1).max(axis=1)
        if self.labels is None:
            return rows
        return jnp.zeros(count, rows.dtype).at[self.labels].max(rows, mode="promise_in_bounds")

    def spread(self, per_group: Array, like: Array) -> Array:
        """Each group's value at each of its coordinates."""
        rows = per_group
        if self.labels is not None:
            rows = per_group.at[self.labels].get(mode="promise_in_bounds")
        return jnp.broadcast_to(rows.reshape(-1, *[1] * (like.ndim - 1)), like.shape)

    def restrict(self, indices: Array) -> tuple[Self, Array]:
        """The groups of `θ[indices]`, and for each of them the group that it was."""
        if self.labels is None:
            return self, indices
        # Each group is renamed after the position of one of its members, so there are as many
        # names as coordinates. Their sizes are not static, and only `members` would need them.
        labels = jnp.asarray(self.labels)[indices]
        positions = jnp.arange(len(labels), dtype=labels.dtype)
        renamed = jnp.zeros(len(self.labels), labels.dtype).at[labels].max(positions)
        return self._replace(labels=renamed[labels], sizes=((0, len(labels)),)), labels

    def members(self, like: Array) -> list[tuple[Array, Array]]:
        """For each size, the groups of that size and, a row for each, their flat indices."""
        count, rows = self.count(like), jnp.arange(like.size).reshape(len(like), -1)
        if self.labels is None:
            return [(jnp.arange(count), rows)]
        labels = jnp.asarray(self.labels)
        order = jnp.lexsort((labels, jnp.bincount(labels, length=count)[labels]))
        by_size = []
        for size, count in self.sizes:
            members, order = order[: size * count].reshape(count, size), order[size * count :]
            by_size.append((labels[members[:, 0]], rows[members].reshape(count, -1)))
        return by_size


def flatten(groups: Iterable[Iterable[int]]) -> tuple[np.ndarray, np.ndarray]:
    """All the indices in turn and the group of each, once the groups are known to leave no hole."""
    refuse_traced(groups, "groups")
    listed = groups if np.iterable(groups) else []
    members = [np.array(list(group) if np.iterable(group) else []) for group in listed]
    if not members or any(m.ndim != 1 or m.size == 0 or m.dtype.kind not in "iu" for m in members):
        raise ValueError(
            "groups must be non-empty lists of integer indices; "
            "for one label per coordinate, use Group.from_labels"
        )
    indices = np.concatenate(members).astype(int)
    distinct = np.unique(indices)
    if distinct[0] < 0:
        raise ValueError(f"group index {distinct[0]} is out of range: indices start at 0")
    if distinct[-1] >= len(distinct):
        missing = np.argmax(distinct != np.arange(len(distinct)))
        raise ValueError(
            f"the groups reach index {distinct[-1]}, but no group covers coordinate {missing}: "
            "the index is out of range, or a group is missing (weight 0 leaves a group free)"
        )
    labels = np.repeat(np.arange(len(members), dtype=np.int32), [m.size for m in members])
    pairs, counts = np.unique(labels.astype(int) * len(distinct) + indices, return_counts=True)
    if counts.max() > 1:
        group, index = divmod(pairs[counts.argmax()], len(distinct))
        raise ValueError(f"index {index} repeats within group {group}")
    return indices.astype(np.int32), labels
