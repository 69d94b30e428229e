"""The curvature of a loss that is known only as a function."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import machine_eps, ratio, varying_like
from jaxcons.hessians import Hessian
from jaxcons.pytree import Node

if TYPE_CHECKING:
    from jaxcons.losses.base import Loss, Point

_PROBES = 16
_MAX_PASSES = 12  # Each halves the logarithm of the scales' error.


class AutodiffHessian(Hessian, Node):
    """H by automatic differentiation. It is indefinite where the loss is not convex."""

    loss: "Loss"
    point: "Point"

    def __matmul__(self, direction: Array) -> Array:
        params = self.point.params
        return jax.jvp(jax.grad(self.loss), (params,), (varying_like(direction, params),))[1]

    def diagonal(self) -> Array:
        # No entry may be 0, which would freeze a coordinate along which the loss is linear
        # for now. There, take the step over which that line would fall by the loss's own size.
        params, gradient, scales = self.point.params, self.point.gradient, self.scales()
        size = jnp.abs(self.point.value) + jnp.abs(gradient * params).sum()
        linear = gradient * ratio(gradient, size)
        scales = jnp.where(scales > 0, jnp.maximum(scales, machine_eps(size) * linear), linear)
        known = (scales > 0) & (scales < jnp.inf)
        least = jnp.min(scales, where=known, initial=jnp.inf)
        return jnp.where(known, scales, jnp.where(known.any(), least, 1))

    def scales(self) -> Array:
        """The m for which each row of `Hᵢⱼ / √(mᵢ mⱼ)` has size near 1; 0 for a row of zeros.

        This is Ruiz's equilibration, with the rows' sizes read from a few products. For a
        convex loss m is near the diagonal, but costs no product per coordinate, whatever
        their units. It is positive for any other loss too.
        """
        params = self.point.params
        if params.size <= _PROBES:
            probes = np.eye(params.size)
        else:
            probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, params.size))
        probes = probes.astype(params.dtype).reshape(-1, *params.shape)

        def balance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            scales, _, passes = state
            unit = ratio(jnp.ones_like(scales), jnp.sqrt(scales))
            sizes = unit * jnp.abs(jax.vmap(self.__matmul__)(unit * probes)).max(axis=0)
            sizes = jnp.where(jnp.isfinite(sizes), sizes, 0)
            uneven = jnp.any((sizes > 2) | (sizes < 0.5), where=sizes > 0)
            return scales * sizes, uneven & (passes < _MAX_PASSES), passes + 1

        first = jnp.ones_like(params), jnp.array(True), jnp.array(1)
        first = varying_like(first, self.point.gradient)
        return lax.while_loop(lambda state: state[1], balance, first)[0]
