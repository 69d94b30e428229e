"""Random designs. Rows are independent, and entries have mean 0 and variance 1."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import matmul
from jaxcons.inputs import as_scalar
from jaxcons.memory import require_room
from jaxcons.populations.errors import StudentT, student_t
from jaxcons.requirements import Requirement, enforce

_WORD = 32


@dataclass(frozen=True)
class RandomDesign(ABC):
    """A law for X. Least squares needs only `XᵀX`, which may be far cheaper to draw."""

    @abstractmethod
    def __call__(self, key: Array, shape: tuple[int, int], dtype: Any = float) -> Array:
        """X, of shape `(n, p)`."""

    def triangle(self, key: Array, shape: tuple[int, int], dtype: Any) -> Array | None:
        """For n > p, the Cholesky factor of `XᵀX` for that key's X; None if it takes X itself."""
        return None


@dataclass(frozen=True)
class Rademacher(RandomDesign):
    """Independent entries of ±1."""

    def __call__(self, key: Array, shape: tuple[int, int], dtype: Any = float) -> Array:
        return _signs(self.bits(key, shape), shape[0], dtype)

    def triangle(self, key: Array, shape: tuple[int, int], dtype: Any) -> Array | None:
        factor = jnp.linalg.cholesky(_agreements(self.bits(key, shape), shape[0], dtype)).T
        return factor if np.isfinite(factor).all() else None

    def bits(self, key: Array, shape: tuple[int, int]) -> Array:
        """Each column's signs, packed into a row of words."""
        words = shape[1], -(-shape[0] // _WORD)
        require_room("the design in bits", words, np.uint32, "make n smaller, or take 'gaussian'")
        return jax.random.bits(key, words, jnp.uint32)


@dataclass(frozen=True)
class Majority(Rademacher):
    """Entries of ±1, where the fourth column is the majority vote of the first three.

    If only those three matter, it breaks the incoherence that the plain lasso needs for its signs.
    """

    def bits(self, key: Array, shape: tuple[int, int]) -> Array:
        if shape[1] < 4:
            raise ValueError(f"the majority design needs at least 4 columns, not {shape[1]}")
        bits = super().bits(key, shape)
        a, b, c = bits[:3]
        return bits.at[3].set(a & b | b & c | c & a)


@dataclass(frozen=True)
class Toeplitz(RandomDesign):
    """Gaussian rows, in which columns j and k have correlation `ρ^|j − k|`.

    >>> X = populations.Toeplitz(0.9)(jax.random.key(0), (10_000, 3))
    >>> print(jnp.corrcoef(X.T)[0].round(1))
    [1.  0.9 0.8]
    """

    rho: float = 0.5

    def __post_init__(self) -> None:
        rho = as_scalar(self.rho, "rho")
        enforce(Requirement("rho", "lie strictly between -1 and 1", rho, rho**2 < 1))
        object.__setattr__(self, "rho", float(rho))

    def __call__(self, key: Array, shape: tuple[int, int], dtype: Any = float) -> Array:
        white = jax.random.normal(jax.random.fold_in(key, 0), shape, dtype)
        if shape[0] <= shape[1]:
            return _autoregression(white, self.rho)
        # In X = QR, Q is uniform and independent of R, so the two can be drawn apart.
        frame, upper = jnp.linalg.qr(white)
        return matmul(frame * jnp.sign(upper.diagonal()), self.triangle(key, shape, dtype))

    def triangle(self, key: Array, shape: tuple[int, int], dtype: Any) -> Array:
        n, p = shape
        return _autoregression(bartlett(jax.random.fold_in(key, 1), float(n), p, dtype), self.rho)


@dataclass(frozen=True)
class HeavyTailed(RandomDesign):
    """Independent entries of Student's t with `df > 2` degrees of freedom, scaled to variance 1.

    >>> populations.HeavyTailed(5)(jax.random.key(0), (4, 2)).shape
    (4, 2)
    """

    df: float = 3.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "df", float(StudentT(self.df).df))

    def __call__(self, key: Array, shape: tuple[int, int], dtype: Any = float) -> Array:
        return student_t(key, self.df, shape, dtype)


DESIGNS: dict[str, RandomDesign] = {
    "rademacher": Rademacher(),
    "gaussian": Toeplitz(0.0),
    "toeplitz": Toeplitz(),
    "heavy-tailed": HeavyTailed(),
    "majority": Majority(),
}


@partial(jax.jit, static_argnames=("p", "dtype"))
def bartlett(key: Array, n: Array | float, p: int, dtype: Any) -> Array:
    """The Cholesky factor of `ZᵀZ`, for a standard normal Z with n ≥ p rows and p columns.

    Give a large n as a float, since the whole numbers of JAX may end at 2³¹.
    """
    above, on = jax.random.split(key)
    lengths = jnp.sqrt(jax.random.chisquare(on, n - jnp.arange(p, dtype=dtype), dtype=dtype))
    return jnp.triu(jax.random.normal(above, (p, p), dtype), 1) + jnp.diag(lengths)


@jax.jit
def _autoregression(white: Array, rho: float) -> Array:
    def follow(previous: Array, column: Array) -> tuple[Array, Array]:
        return 2 * (rho * previous + (1 - rho**2) ** 0.5 * column,)

    return jnp.vstack([white[:, 0], lax.scan(follow, white[:, 0], white.T[1:])[1]]).T


@partial(jax.jit, static_argnames=("n", "dtype"))
def _signs(bits: Array, n: int, dtype: Any) -> Array:
    each = (bits[..., None] >> jnp.arange(_WORD, dtype=bits.dtype)) & 1
    return 2 * each.reshape(len(bits), -1)[:, :n].T.astype(dtype) - 1


@partial(jax.jit, static_argnames=("n", "dtype"))
def _agreements(bits: Array, n: int, dtype: Any) -> Array:
    """`XᵀX`: n, less twice the number of rows in which two columns differ."""
    bits = bits.at[:, -1].set(bits[:, -1] << (-n % _WORD))
    differing = lax.map(lambda one: lax.population_count(one ^ bits).sum(1, bits.dtype), bits)
    return n - 2 * differing.astype(dtype)
