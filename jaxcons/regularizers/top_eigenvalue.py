"""The largest eigenvalue of a Gram matrix. On a CPU, `eigvalsh` also finds every eigenvector."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import on_cpu, varying_like
from jaxcons.roots import bracket

_LARGE = 256


@jax.custom_jvp
def top_eigenvalue(gram: Array) -> Array:
    """The largest eigenvalue of a positive semidefinite matrix, to rounding."""
    if not on_cpu():
        return jnp.linalg.eigvalsh(gram)[-1]
    if len(gram) < _LARGE:
        return jnp.linalg.svdvals(gram)[0]
    _, diagonal, beside, _ = lax.linalg.tridiagonal(gram)

    def least_pivot(x: Array) -> Array:
        """Of `x I − T`, which is positive definite just if x is above every eigenvalue of T."""

        def eliminate(pivot: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            pivot = jnp.where(pivot > 0, x - row[0] - row[1] ** 2 / pivot, pivot)
            return pivot, pivot

        first = varying_like(x - diagonal[0], gram)
        least = lax.scan(eliminate, first, (diagonal[1:], beside))[1].min()
        # A pivot of zero may belong to a leading block, and must not pass for the root.
        return jnp.where(least == 0, -x, least)

    low = diagonal.max()
    return bracket(least_pivot, low, low + 2 * jnp.abs(beside).max())[1]


@top_eigenvalue.defjvp
def _derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return jax.jvp(lambda gram: jnp.linalg.eigvalsh(gram)[-1], primals, tangents)
