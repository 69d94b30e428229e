"""The k-support norm of Argyriou, Foygel and Srebro (2012)."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, inner, machine_eps, magnitude, ratio, root
from jaxcons.pytree import static
from jaxcons.regularizers.base import Feature, Norm, compiled
from jaxcons.regularizers.l2 import L2
from jaxcons.requirements import refuse_traced
from jaxcons.roots import bracket, implicit_root
from jaxcons.scales import Blocks
from jaxcons.tangents import pinned_lazily


class KSupport(Norm):
    """`R(θ)² = min Σⱼ θⱼ² / uⱼ` over `0 ≤ u ≤ 1` with `Σ u = k`.

    Its ball is the convex hull of the unit vectors with k nonzero entries: it is the l1 norm
    at k = 1 and the l2 norm at k = p. The dual is the l2 norm of the k largest entries.

    >>> float(reg.KSupport(2)([4.0, 2.0, -1.0]))
    5.0
    """

    k: int = static()

    def __init__(self, k: int) -> None:
        refuse_traced(k, "k")
        number = np.asarray(k)
        if number.ndim or number.dtype.kind not in "iuf" or not (number >= 1 and number % 1 == 0):
            raise ValueError(f"k must be a whole number that is at least 1, not {k!r}")
        self._assign(k=int(k))

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if self.k > math.prod(shape):
            raise ValueError(f"k must be at most the {math.prod(shape)} coordinates, not {self.k}")

    def __call__(self, params: ArrayLike) -> Array:
        sizes = magnitude(as_float(params))
        return root(inner(sizes, jnp.maximum(sizes, self._level(sizes))))

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        # v less its projection on the dual ball, which is `min(|v|, max(τ, ρ|v|))` in size.
        v = as_float(v)
        step = jnp.asarray(step, v.dtype)
        sizes, radius = lax.stop_gradient((jnp.abs(v), step))
        squares = jnp.cumsum(self._largest(sizes) ** 2)
        outside = root(squares[-1]) > radius
        radius = jnp.where(outside, radius, 0)

        def factor(tau: Array) -> Array:
            """The ρ that puts the projection on the sphere."""
            room = radius**2 - jnp.arange(self.k - 1, -1, -1) * tau**2
            return root(jnp.min(ratio(room, squares)))

        def unused(tau: Array) -> Array:
            """`k − Σ u`."""
            rho = factor(tau)
            shares = ratio(rho * (sizes - tau), (1 - rho) * tau, 1)
            return self.k - jnp.sum(jnp.minimum(shares, 1), where=sizes > tau)

        tau = bracket(unused, jnp.zeros_like(radius), radius / self.k**0.5)[1]
        kept = jnp.maximum(sizes - jnp.maximum(tau, factor(tau) * sizes), 0)
        landed = pinned_lazily(KSupport._on_piece, jnp.sign(v) * kept, self, v, step, kept)
        return jnp.where(outside, landed, 0)

    def dual(self, w: ArrayLike) -> Array:
        return root(jnp.sum(self._largest(jnp.abs(as_float(w))) ** 2))

    @property
    def keeps(self) -> Feature:
        return Feature.SIGNS | Feature.ORDER

    def blocks(self, params: Array) -> list[Blocks]:
        return [whole._replace(largest=self.k) for whole in L2().blocks(params)]

    def l1_factor(self, params: Array) -> Array:
        self.check_shape(params.shape)
        return jnp.asarray(self.k**0.5, params.dtype)

    def _level(self, sizes: Array) -> Array:
        # The best u is min(1, |θ| / τ). With r of them at 1, τ is the rest's sum over k − r.
        largest = self._largest(sizes)
        rests = sizes.sum() - (jnp.cumsum(largest) - largest)
        return jnp.min(rests / jnp.arange(self.k, 0, -1))

    def _on_piece(self, v: Array, radius: Array, kept: Array) -> Array:
        """The prox as a smooth function, while the same entries are zero and the same have u = 1.

        The search for τ often ends on a corner of `unused`, which the prox does not have.
        Here the unknown is τ / ρ, the size of v from which u is 1.
        """
        sizes = jnp.abs(v)
        level = self._level(kept) + self._largest(lax.stop_gradient(sizes) - kept)[-1]
        full = sizes >= level - 8 * machine_eps(v) * kept.sum()
        partial, spare = (kept > 0) & ~full, self.k - jnp.sum(full, dtype=v.dtype)

        def factor(level: Array) -> Array:
            return ratio(radius, root(jnp.sum(sizes**2, where=full) + spare * level**2))

        def unused(level: Array) -> Array:
            rho = factor(level)
            return spare * (1 - rho) * level - jnp.sum(sizes - rho * level, where=partial)

        level = implicit_root(unused, level)
        return (full | partial) * (v - factor(level) * jnp.where(full, v, jnp.sign(v) * level))

    def _largest(self, sizes: Array) -> Array:
        self.check_shape(sizes.shape)
        return lax.top_k(sizes.ravel(), self.k)[0]
