"""What stands in for the prox of a regularizer that is not convex."""

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import machine_eps, varying_like
from jaxcons.regularizers.base import Regularizer

_MAX_REWEIGHTINGS = 500


def local_prox(regularizer: Regularizer, v: Array, step: Array, start: Array) -> Array:
    """A local minimum of the prox's objective, reached from `start` by majorizing R."""

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        params = regularizer.convex_model(state[0], v - state[0], 1.0).prox(v, step)
        moving = jnp.abs(params - state[0]).max() > 16 * machine_eps(v) * jnp.abs(v).max()
        return params, moving & (state[2] < _MAX_REWEIGHTINGS), state[2] + 1

    first = varying_like((start, jnp.array(True), jnp.array(0)), v * step)
    return lax.while_loop(lambda state: state[1], advance, first)[0]
