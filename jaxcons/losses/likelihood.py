"""What the losses that are a family's likelihood share."""

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import machine_eps


def deviance_unit(null_deviance: Array, size: Array, roundings: int) -> Array:
    """The null deviance, unless it is only the rounding of a null fit of this squared size."""
    exact = null_deviance <= size * (roundings * machine_eps(size)) ** 2
    return jnp.where(exact, jnp.where(size > 0, size, 1), null_deviance)


def runs_off(change: Array, curvature: Array, y: Array, support: tuple[float, float]) -> Array:
    """Whether a step that moves each η by `change` follows a tail that falls for ever."""
    # Along an exponential tail Newton's step stays near 1, however small the gradient is.
    outward = jnp.where(change < 0, y == support[0], y == support[1])
    # The tail must be what drives the step; an outlier merely rides on any step at all.
    energy = curvature * change**2
    driven = jnp.sum(energy, where=~outward) < 0.01 * energy.sum()
    return jnp.any(jnp.abs(change) > 0.5) & driven
