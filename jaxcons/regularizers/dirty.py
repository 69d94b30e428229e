"""The dirty model of Jalali, Ravikumar, Sanghavi and Ruan (2010)."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcons import arrays
from jaxcons.arrays import Numeric, as_float, magnitude
from jaxcons.inputs import as_scalar
from jaxcons.regularizers.base import Feature, Norm, compiled
from jaxcons.regularizers.group import Group
from jaxcons.regularizers.l1 import L1
from jaxcons.regularizers.separable import Separable
from jaxcons.requirements import Requirement, enforce
from jaxcons.roots import sign_change
from jaxcons.scales import Blocks

_ROWS = Group(ord=jnp.inf)


class Dirty(Norm, Separable):
    """`R(θ) = min ‖U‖₁ + ratio ‖V‖₁,∞` over `U + V = θ`, for a matrix with a column per task.

    V holds the rows that the tasks share and U the entries that they do not. `ratio` must lie
    strictly between 1 and the number of tasks, or one of the two is always zero.

    >>> dirty = reg.Dirty(1.5)
    >>> float(dirty([[3.0, 1.0, -0.5]]))
    3.5
    >>> print(*dirty.parts([[3.0, 1.0, -0.5]]))
    [[2. 0. 0.]] [[ 1.   1.  -0.5]]
    """

    ratio: Numeric

    def __init__(self, ratio: Any) -> None:
        self._assign(ratio=as_scalar(ratio, "ratio"))
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        must = "be finite and above 1, or the sparse part is always zero"
        yield Requirement("ratio", must, self.ratio, (self.ratio > 1) & (self.ratio < np.inf))

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            raise ValueError(f"Dirty needs a matrix with a column per task, not shape {shape}")
        must = f"be below the {shape[1]} tasks, or the shared part is always zero"
        enforce(Requirement("ratio", must, self.ratio, self.ratio < shape[1]))

    def parts(self, params: ArrayLike) -> tuple[Array, Array]:
        """The sparse part U and the shared part V that attain the minimum."""
        params = self._matrix(params)
        # Raising a row's ceiling costs `ratio`, and saves 1 for each entry above it.
        descending = jnp.sort(magnitude(params), axis=1, descending=True)
        rank = jnp.floor(self.ratio).astype(int)
        ceiling = jnp.take(descending, rank, axis=1, fill_value=0)[:, None]
        shared = jnp.clip(params, -ceiling, ceiling)
        return params - shared, shared

    def __call__(self, params: ArrayLike) -> Array:
        sparse, shared = self.parts(params)
        return magnitude(sparse).sum() + self._ratio(shared) * _ROWS(shared)

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v = self._matrix(v)
        sizes, step = jnp.abs(v), jnp.asarray(step, v.dtype)

        def unused(ceiling: Array) -> Array:
            """`ratio` less the row's pulls, each of which is at most 1."""
            pulls = jnp.clip(arrays.ratio(sizes - ceiling[:, None], step), 0, 1)
            return self._ratio(v) - pulls.sum(axis=1)

        highest = sizes.max(axis=1)
        ceiling = sign_change(unused, jnp.zeros_like(highest), highest)[:, None]
        landed = jnp.where(sizes < ceiling, v, jnp.sign(v) * jnp.maximum(ceiling, sizes - step))
        return self._leaving(v, step, step == 0, landed)

    def dual(self, w: ArrayLike) -> Array:
        return self.block_levels(self._matrix(w)).max()

    @property
    def keeps(self) -> Feature:
        return Feature.SIGNS

    @property
    def smooth_on_face(self) -> bool:
        return False

    def block_levels(self, z: Array) -> Array:
        largest = jnp.abs(z).max(axis=1, keepdims=True)
        return jnp.maximum(largest, _ROWS.block_levels(z) / self._ratio(z))

    def block_sums(self, values: Array) -> Array:
        return _ROWS.block_sums(values)

    def blocks(self, params: Array) -> list[Blocks]:
        rows = [b._replace(weights=b.weights * self._ratio(params)) for b in _ROWS.blocks(params)]
        return L1().blocks(params) + rows

    def l1_factor(self, params: Array) -> Array:
        return self.dual(jnp.ones_like(params))

    def _ratio(self, like: Array) -> Array:
        return jnp.asarray(self.ratio, like.dtype)

    def _matrix(self, values: ArrayLike) -> Array:
        matrix = as_float(values)
        self.check_shape(matrix.shape)
        return matrix
