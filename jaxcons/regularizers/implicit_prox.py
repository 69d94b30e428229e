"""The derivative of a prox that iterates, for a regularizer that is built on such a prox."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner
from jaxcons.implicit import Linearized, Objective, Optimum, argmin
from jaxcons.regularizers.base import Regularizer
from jaxcons.saddle import Saddle
from jaxcons.tangents import pinned, sparse_jvp

Iteration = Callable[[Any, Array, Array, Array], Array]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit_prox(
    iterate: Iteration, regularizer: Regularizer, v: Array, step: Array, tol: Array
) -> Array:
    """`iterate(regularizer, v, step, tol)`, which is the prox, differentiated at its end."""
    return iterate(regularizer, v, step, tol)


class _Proximal(Objective):
    """`‖θ − v‖₂² / 2 + step R(θ)`."""

    regularizer: Regularizer
    v: Array
    step: Array

    def saddle(self) -> Saddle:
        return self.regularizer.saddle(self.v, self.step, jnp.ones((), self.v.dtype))

    def smooth_part(self, params: Array) -> tuple[Array, Array]:
        return inner(params - self.v, params - self.v) / 2, params - self.v

    def linearized(self, at: Optimum) -> Linearized:
        return Linearized(self.saddle(), at, lambda d: d)


@partial(implicit_prox.defjvp, symbolic_zeros=True)
def _derivative(iterate: Iteration, primals: Any, tangents: Any) -> tuple[Array, Array]:
    regularizer, v, step, tol = lax.stop_gradient(primals)
    landed = iterate(regularizer, v, step, tol)
    saddle = _Proximal(regularizer, v, step).saddle()
    at = Optimum.of(saddle, saddle.locate(landed, v - landed, None), landed - v)

    def moving(objective: _Proximal) -> Array:
        return pinned(landed, saddle.params(argmin(objective, at)))

    return sparse_jvp(moving, _Proximal(*primals[:3]), _Proximal(*tangents[:3]))
