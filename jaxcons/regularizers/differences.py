"""Differences between neighbours, along an axis or on a graph."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import Numeric, varying_like
from jaxcons.inputs import as_numeric
from jaxcons.pytree import Node, static
from jaxcons.regularizers.maps import LinearMap
from jaxcons.requirements import Requirement, enforce, refuse_traced


class Differences(LinearMap, ABC):
    """A map that sees only differences within connected sets of coordinates."""

    @abstractmethod
    def average(self, values: Array) -> Array:
        """The mean over each connected set."""


@dataclass
class Lines(Differences):
    """The differences along one axis."""

    axis: int

    def __call__(self, params: Array) -> Array:
        return jnp.diff(params, axis=self.axis)

    def transpose(self, values: Array) -> Array:
        zero = jnp.zeros((), values.dtype)
        return -jnp.diff(values, axis=self.axis, prepend=zero, append=zero)

    def curvature(self) -> float:
        return 4.0

    def carry(self, pull: Array, penalized: Array) -> Array:
        sums = jnp.cumsum(self.average(pull) - pull, self.axis)
        return lax.slice_in_dim(sums, 0, -1, axis=self.axis)

    def average(self, values: Array) -> Array:
        return jnp.broadcast_to(values.mean(self.axis, keepdims=True), values.shape)

    def settle(self, params: Array, vanishes: Array) -> Array:
        # Ties along the other axes must survive, so whole regions are averaged.
        places, edges, tied = jnp.arange(params.size).reshape(params.shape), [], []
        for axis in range(params.ndim):
            ends = [jnp.delete(places, end, axis).ravel() for end in (-1, 0)]
            edges.append(jnp.stack(ends, axis=1))
            tied.append(
                (vanishes if axis == self.axis else jnp.diff(params, axis=axis) == 0).ravel()
            )
        labels = _components(jnp.concatenate(edges), jnp.concatenate(tied), params.size)
        return _means(params.ravel(), labels).reshape(params.shape)


class Graph(Differences, Node):
    """`θ[head] − θ[tail]` for each edge. For a matrix, the nodes are its rows."""

    edges: Numeric  #: `(edges, 2)`: the tail and the head.
    components: Numeric  #: For each node, the first node that it is connected to.
    preorder: Numeric  #: The nodes, in the order in which a spanning forest is walked.
    #: For each edge of the forest, the stretch of `preorder` that lies past it, and reversed
    #: if that is the tail's side. The stretch of any other edge is empty.
    stretches: Numeric
    size: int = static()

    @classmethod
    def of(cls, edges: Any) -> Self:
        """From pairs of indices."""
        refuse_traced(edges, "edges")
        listed = list(edges) if np.iterable(edges) and not hasattr(edges, "shape") else edges
        edges = np.asarray(as_numeric(listed, "edges"))
        if edges.shape[1:] != (2,) or not edges.size or edges.dtype.kind not in "iu":
            raise ValueError("edges must be one or more pairs of integer indices, such as [(0, 1)]")
        must = "hold indices that are in range, from 0"
        enforce(Requirement("edges", must, edges, (edges >= 0) & (edges < 2**31 - 1)))
        edges = edges.astype(np.int32)
        return cls(edges, *_walk(edges), size=int(edges.max()) + 1)

    def __repr__(self) -> str:
        return f"Graph(edges of shape {np.shape(self.edges)})"

    def padded(self, shape: tuple[int, ...]) -> Self:
        """The graph on the rows of such a θ; those past the last edge stand alone."""
        size = shape[0] if shape else 0
        if size < self.size:
            raise ValueError(f"edge index {self.size - 1} is out of range for {size} coordinates")
        alone = jnp.arange(self.size, size, dtype=jnp.int32)
        components, preorder = (
            jnp.concatenate([x, alone]) for x in (self.components, self.preorder)
        )
        return self._replace(components=components, preorder=preorder, size=size)

    def __call__(self, params: Array) -> Array:
        tail, head = (params.at[ends].get(mode="promise_in_bounds") for ends in self.edges.T)
        return head - tail

    def transpose(self, values: Array) -> Array:
        return self._gather(values, self.edges[:, 1]) - self._gather(values, self.edges[:, 0])

    def curvature(self) -> Array:
        degrees = self._gather(jnp.ones(self.edges.size, jnp.int32), self.edges.ravel())
        return degrees[self.edges].sum(axis=1)

    def carry(self, pull: Array, penalized: Array) -> Array:
        # An edge of the forest carries the whole pull on the nodes past it.
        sums = jnp.cumulative_sum(pull[self.preorder], axis=0, include_initial=True)
        return sums[self.stretches[:, 1]] - sums[self.stretches[:, 0]]

    def average(self, values: Array) -> Array:
        return _means(values, self.components)

    def settle(self, params: Array, vanishes: Array) -> Array:
        if params.ndim > 1:
            return jax.vmap(self.settle, -1, -1)(params, vanishes)
        return _means(params, _components(jnp.asarray(self.edges), vanishes, self.size))

    def _gather(self, values: Array, nodes: Numeric) -> Array:
        return jax.ops.segment_sum(values, nodes, self.size, mode="promise_in_bounds")


def _components(edges: Array, present: Array, size: int) -> Array:
    """For each node, the first node that the edges which are `present` connect it to."""

    def merge(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first, second = (state[0][ends] for ends in edges.T)
        earlier = jnp.where(present, jnp.minimum(first, second), size)
        labels = state[0].at[jnp.maximum(first, second)].min(earlier)
        labels = labels[labels[labels[labels]]]
        return labels, jnp.any(labels != state[0])

    start = varying_like((jnp.arange(size, dtype=jnp.int32), jnp.array(True)), present)
    return lax.while_loop(lambda state: state[1], merge, start)[0]


def _means(values: Array, firsts: Numeric) -> Array:
    """The mean of each set. Counting from its first member leaves equal values as they are."""
    base = values[firsts]
    total, count = (
        jax.ops.segment_sum(x, firsts, len(values)) for x in (values - base, jnp.ones_like(values))
    )
    return base + total[firsts] / count[firsts]


def _walk(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `components`, `preorder` and `stretches` of a breadth-first spanning forest."""
    from scipy.sparse import coo_array, csgraph

    def adjacency(tails: np.ndarray, heads: np.ndarray) -> Any:
        return coo_array((np.ones(len(tails)), (tails, heads)), shape=(top + 1, top + 1)).tocsr()

    # One more node, joined to the first of each component, makes the forest a tree.
    top, (tails, heads) = int(edges.max()) + 1, edges.T
    labels = csgraph.connected_components(adjacency(tails, heads), directed=False)[1][:top]
    firsts = np.unique(labels, return_index=True)[1]
    joined = adjacency(np.r_[tails, np.full_like(firsts, top)], np.r_[heads, firsts])
    order, parents = csgraph.breadth_first_order(joined, top, directed=False)

    # Each node's descendants follow it in one stretch, which it shares out among its children.
    counts, starts, taken = np.ones(top + 1, int), np.full(top + 1, -1), np.ones(top + 1, int)
    for node in order[:0:-1]:
        counts[parents[node]] += counts[node]
    for node in order[1:]:
        starts[node] = starts[parents[node]] + taken[parents[node]]
        taken[parents[node]] += counts[node]

    down, up = parents[heads] == tails, parents[tails] == heads
    children = np.where(down, heads, np.where(up, tails, top))
    first_to_child = np.isin(np.arange(len(edges)), np.unique(children, return_index=True)[1])
    stretches = np.c_[starts[children], starts[children] + counts[children]]
    stretches = np.where(up[:, None], stretches[:, ::-1], stretches)
    stretches[~(first_to_child & (down | up))] = 0
    return firsts[labels].astype(np.int32), np.argsort(starts[:top]), stretches
