"""Total variation, which favours parameters that are piecewise constant."""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import Numeric, as_float, is_traced
from jaxcons.inputs import as_parameter
from jaxcons.pytree import static
from jaxcons.regularizers.base import Feature, Regularizer, Summand
from jaxcons.regularizers.chain import chain_prox
from jaxcons.regularizers.differences import Differences, Graph, Lines
from jaxcons.regularizers.l1 import L1
from jaxcons.regularizers.splitting import Composite, CompositeNorm
from jaxcons.requirements import Requirement, enforce, positive


class TotalVariation(CompositeNorm):
    """`R(θ) = Σ wᵢⱼ |θᵢ − θⱼ|` over neighbours i and j.

    R ignores a constant added to a connected set of coordinates. So it has no scale, and its
    dual is infinite unless w sums to zero on each such set. `L1() + TotalVariation()`, the fused
    lasso, has the scale of its first term.

    Args:
        edges: pairs of indices, of rows if θ is a matrix. By default neighbours are adjacent
            along an axis: a chain for a vector, a grid for a matrix.
        weights: a positive number for each of `edges`, 1 by default.

    >>> print(reg.TotalVariation().prox([0.0, 0.0, 3.0, 3.0], 1.0))
    [0.5 0.5 2.5 2.5]
    >>> float(reg.TotalVariation([(0, 1), (0, 2)])([1.0, 3.0, 0.0]))
    3.0
    """

    graph: Graph | None
    weights: Numeric | None

    def __init__(self, edges: Any = None, weights: Any = None) -> None:
        graph = None if edges is None else Graph.of(edges)
        if weights is not None:
            weights = as_parameter(weights, "weights")
            if graph is None or weights.shape != graph.edges.shape[:1]:
                raise ValueError(f"weights of shape {weights.shape} must come with as many edges")
        self._assign(graph=graph, weights=weights)
        enforce(*self.requirements())

    def _arguments(self) -> dict[str, Any]:
        return {"edges": None if self.graph is None else self.graph.edges, "weights": self.weights}

    def merged(self, summands: tuple[Summand, ...]) -> tuple[Summand, ...]:
        # Two graphs leave fewer coordinates free than either shows, so they become one.
        graphs: list[Any] = list(filter(_is_known_graph, summands))
        if len(graphs) < 2:
            return summands
        weights = [
            a * (np.ones(len(term.graph.edges)) if term.weights is None else term.weights)
            for a, term in graphs
        ]
        edges = np.concatenate([term.graph.edges for _, term in graphs])
        union = TotalVariation(edges, (jnp if is_traced(weights) else np).concatenate(weights))
        return (*(s for s in summands if not _is_known_graph(s)), *union.summands())

    def requirements(self) -> Iterator[Requirement]:
        if self.weights is not None:
            yield positive("weights", self.weights)

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        return sum(piece(params) for piece in self.pieces(params))  # type: ignore[return-value]

    @property
    def scale(self) -> None:
        return None

    def free(self, params: Array) -> Array:
        return jnp.ones(params.shape, bool)

    def tied(self, values: Array) -> Array:
        return functools.reduce(lambda x, piece: piece.tied(x), self.pieces(values), values)

    def pieces(self, params: Array) -> list[Regularizer]:
        if self.graph is not None:
            return [_OnGraph(self.graph.padded(params.shape), self.weights)]
        # A grid is its rows and its columns, each a set of chains.
        axes = [axis for axis, length in enumerate(params.shape) if length > 1]
        return [_OnLines(axis) for axis in reversed(axes)] or [L1(weights=0)]

    def l1_factor(self, params: Array) -> Array:
        return jnp.asarray(jnp.inf, params.dtype)


def _is_known_graph(summand: Summand) -> bool:
    a, term = summand
    has_edges = isinstance(term, TotalVariation) and not (
        term.graph is None or is_traced(term.graph)
    )
    return has_edges and (is_traced(a) or bool(a > 0))


class _Piece(Regularizer):
    """The l1 norm of some differences."""

    @abstractmethod
    def composition(self, params: Array) -> tuple[L1, Differences]: ...

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        size, differences = self.composition(params)
        return size(differences(params))

    def free(self, params: Array) -> Array:
        return jnp.ones(params.shape, bool)

    def tied(self, values: Array) -> Array:
        return self.composition(values)[1].average(values)


class _OnLines(_Piece):
    axis: int = static()

    def composition(self, params: Array) -> tuple[L1, Lines]:
        return L1(), Lines(self.axis)

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = as_float(v)
        return jnp.apply_along_axis(chain_prox, self.axis, v, jnp.asarray(step, v.dtype))

    @property
    def reads(self) -> Feature:
        return Feature.ORDER | Feature.DIRECTION


class _OnGraph(_Piece, Composite):
    graph: Graph
    weights: Numeric | None

    def composition(self, params: Array) -> tuple[L1, Graph]:
        if self.weights is None:
            return L1(), self.graph
        weights = jnp.broadcast_to(self.weights, (*params.shape[:0:-1], len(self.weights))).T
        return L1()._replace(weights=weights), self.graph

    @property
    def has_direct_prox(self) -> bool:
        return False
