"""The prox and the saddle of a regularizer that is defined by latent parts."""

from typing import Any, cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.accelerated import Curvature, accelerate
from jaxcons.regularizers.base import Lift, Regularizer
from jaxcons.regularizers.implicit_prox import implicit_prox
from jaxcons.regularizers.splitting import THOROUGH, natural_step, rounding_of_a_step
from jaxcons.saddle import Saddle, Variables


def prox_by_parts(regularizer: Regularizer, v: Array, step: ArrayLike, tol: ArrayLike) -> Array:
    """The prox of a regularizer that can be `lifted`."""

    def iterate(regularizer: Regularizer, v: Array, step: Array, tol: Array) -> Array:
        lift = cast(Lift, regularizer.lifted())
        return regularizer.feasible(lift.copies.transpose(_prox_parts(lift, v, step, tol)))

    return implicit_prox(iterate, regularizer, v, *(jnp.asarray(x, v.dtype) for x in (step, tol)))


def saddle_of_parts(lift: Lift, like: Array, lam: Array, step: Array) -> Saddle:
    """`Regularizer.saddle`, with the parts as its variables."""
    on_parts, copies, _ = lift
    saddle = on_parts.saddle(copies(like), lam, step)

    def locate(params: Array, pull: Array, memory: Any) -> Variables:
        t = natural_step(params, pull)
        return saddle.locate(_prox_parts(lift, params + t * pull, t * lam, 0.0), copies(pull), None)

    return saddle._replace(locate=locate, params=lambda x: copies.transpose(saddle.params(x)))


def _prox_parts(lift: Lift, v: Array, step: Array, tol: ArrayLike) -> Array:
    """The parts of the prox: a regression of v on the copies of its coordinates."""
    on_parts, copies, _ = lift
    start = jnp.zeros_like(copies(v))
    memory = on_parts.blank_memory(start)
    # Where the parts' prox itself iterates, a step is dearer, and rounded more.
    effort, blur = (THOROUGH, 1) if memory is None else (THOROUGH._replace(max_steps=2000), 1000)
    return accelerate(
        lambda parts: copies(copies.transpose(parts) - v),
        lambda parts, rate, *rest: on_parts.warm_prox(parts, rate * step, *rest),
        start,
        -copies(v),
        copies.curvature().astype(v.dtype),
        effort._replace(reduction=jnp.asarray(tol, v.dtype)),
        curvature=Curvature.CONSTANT,
        memory=memory,
        noise=blur * rounding_of_a_step(v, on_parts.feasible(start)),
    ).params
