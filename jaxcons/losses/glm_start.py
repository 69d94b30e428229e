"""A start for a GLM that has no intercept and whose η must stay below a limit."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.accelerated import Curvature, Effort, accelerate
from jaxcons.arrays import is_traced, ratio, root, varying_like
from jaxcons.design import Design

if TYPE_CHECKING:
    from jaxcons.losses.glm import GLM

_ROUNDS, _STEPS_PER_ROUND = 10, 500


def feasible_start(loss: "GLM") -> Array:
    """A θ inside the domain, and 0 if that is. A plain call raises an error if it finds none."""
    params, excess = _search(loss)
    if not is_traced(excess) and not excess.max() < 0:
        raise ValueError(
            f"{loss.family!r} needs Xθ + offset < {loss.family.eta_limit:g} in every row, and no "
            f"such θ was found: row {jnp.unravel_index(excess.argmax(), excess.shape)[0]} stays "
            "outside. Fit an intercept, add a column of one sign, or use the log link"
        )
    return params


@jax.jit
def _search(loss: "GLM") -> tuple[Array, Array]:
    """The start, and how far each η then lies above the limit."""
    offset = jnp.zeros_like(loss.y) + (0 if loss.offset is None else loss.offset)
    per_task = (
        offset - loss.family.eta_limit,
        loss.y,
        jnp.broadcast_to(loss.weights, loss.y.shape),
    )
    if loss.y.ndim == 1:
        return _below_zero(loss.design, *per_task)
    return jax.vmap(_below_zero, (None, 1, 1, 1), 1)(loss.design, *per_task)


def _below_zero(design: Design, offset: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """A θ with `Xθ + offset < 0`, of about the size that makes the means `−1/η` match y."""
    counted, typical = weights > 0, 1 / jnp.sum(weights * y)

    def excess(params: Array) -> Array:
        return jnp.where(counted, design.matvec(params) + offset, -jnp.inf)

    def stretched(params: Array) -> Array:
        """If `Xθ < 0`, the best multiple of θ, with more to cover any offset."""
        depth = jnp.where(counted, -design.matvec(params), 1)
        cover = jnp.max(offset / depth, where=counted, initial=0)
        return jnp.where(depth.min() > 0, cover + 1 / jnp.sum(weights * y * depth), 1) * params

    # First try the columns of one sign, which include a constant and any set of indicators.
    sums, sizes = design.rmatvec(weights), design.absolute().rmatvec(weights)
    one_signed = jnp.abs(sums) >= (1 - 1e-5) * sizes
    guess = stretched(jnp.where(one_signed, ratio(-jnp.sign(sums) * typical, sizes), 0))
    guess = jnp.where(jnp.max(offset, where=counted, initial=-jnp.inf) < 0, 0, guess)

    # Then minimize the squared distances to the half-spaces, moved in by a shrinking margin.
    lengths = root(design.scaled(ratio(jnp.ones_like(sizes), sizes)).row_squares())
    emphasis = ratio(counted.astype(y.dtype), lengths**2)

    def push(state: tuple[Array, Array]) -> tuple[Array, Array]:
        params, rounds = state
        margin = typical * ratio(lengths, jnp.sum(weights * lengths)) / 4 ** rounds.astype(y.dtype)

        def gradient_at(params: Array) -> Array:
            return design.rmatvec(emphasis * jnp.maximum(excess(params) + margin, 0))

        moved = accelerate(
            gradient_at,
            lambda v, step, memory, stride: (v, memory),
            params,
            gradient_at(params),
            design.column_squares(emphasis, None),
            Effort(1e-6, _STEPS_PER_ROUND),
            curvature=Curvature.UNKNOWN,
        )
        return stretched(moved.params), rounds + 1

    params, _ = lax.while_loop(
        lambda state: (excess(state[0]).max() >= 0) & (state[1] < _ROUNDS),
        push,
        varying_like((guess, jnp.array(0)), guess),
    )
    return params, excess(params)
