"""The Kullback-Leibler divergence between Gaussians of unit covariance."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, inner, root
from jaxcons.regularizers.base import Norm
from jaxcons.regularizers.tikhonov import Tikhonov


class GaussianKL(Tikhonov):
    """`R(θ) = KL(N(θ, I) ‖ N(0, I)) = ‖θ‖₂² / 2`. The scale is `c = R + 1`, with κ = 1.

    >>> float(reg.GaussianKL()([3.0, 4.0]))
    12.5
    """

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        return inner(params, params) / 2

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        return super().prox(v, jnp.asarray(step) / 2)

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array]:
        return super().fenchel_young(params, z, lam / 2)

    @property
    def scale(self) -> Norm:
        return _PlusOne()

    @property
    def kappa(self) -> float:
        return 1.0


class _PlusOne(Norm):
    """`KL + 1`. It is no norm, but it has all that the theory asks of one."""

    posterior = "gaussian"

    def __call__(self, params: ArrayLike) -> Array:
        return GaussianKL()(params) + 1

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        return GaussianKL().prox(v, step)

    def dual(self, w: ArrayLike) -> Array:
        return root(GaussianKL()(w))

    def l1_factor(self, params: Array) -> Array:
        return jnp.asarray((params.size / 2) ** 0.5, params.dtype)
