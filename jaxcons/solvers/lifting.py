"""A loss as a function of latent parts φ that add up to θ."""

import jax.numpy as jnp
from jax import Array

from jaxcons.hessians import Hessian
from jaxcons.losses.composed import Arrangement, Composed
from jaxcons.regularizers.maps import Copies


class Total(Arrangement):
    """`Cᵀφ`: each coordinate is the sum of its parts."""

    copies: Copies

    def __call__(self, params: Array) -> Array:
        return self.copies.transpose(params)

    def transpose(self, values: Array) -> Array:
        return self.copies(values)

    def restrict(self, hessian: Hessian, indices: Array) -> Hessian:
        return hessian.restrict(jnp.asarray(self.copies.members)[indices])


class Lifted(Composed):
    """`L_n(Cᵀφ)`. It is the loss with its columns repeated, but copies no data."""

    arrangement: Total

    @property
    def has_columns(self) -> bool:  # type: ignore[override]
        return self.inner.has_columns

    def start(self) -> Array:
        return self.arrangement.copies.spread(self.inner.start())
