"""Orthonormal bases on [0, 1], and the design that they make of inputs on any range.

A basis is a function `(u, q) -> (len(u), q)`. These leave out the constant function: a model
with several inputs needs it only once, as its intercept.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import Numeric, is_traced, on_host, varying_like
from jaxcons.inputs import as_numeric, as_parameter, float_dtype
from jaxcons.memory import require_room
from jaxcons.pytree import Node, static
from jaxcons.requirements import Requirement, enforce, finite

__all__ = ["cosine", "haar", "legendre"]

Basis = Callable[[Array, int], Any]


@partial(jax.jit, static_argnames="q")
def cosine(u: Array, q: int) -> Array:
    """`φₖ(u) = √2 cos(πku)`, for k = 1, …, q.

    >>> print(jc.bases.cosine(jnp.array([1.0]), 2).round(3))
    [[-1.414  1.414]]
    """
    return 2**0.5 * jnp.cos(jnp.pi * u[:, None] * jnp.arange(1, q + 1, dtype=u.dtype))


@partial(jax.jit, static_argnames="q")
def legendre(u: Array, q: int) -> Array:
    """`φₖ(u) = √(2k + 1) Pₖ(2u − 1)`, for k = 1, …, q.

    >>> print(jc.bases.legendre(jnp.array([1.0]), 2).round(3))
    [[1.732 2.236]]
    """
    x = 2 * u - 1

    def bonnet(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        before, current = pair
        after = ((2 * k + 1) * x * current - k * before) / (k + 1)
        return (current, after), jnp.sqrt(2 * k + 1) * current

    first = varying_like((jnp.ones_like(x), x), x)
    return lax.scan(bonnet, first, jnp.arange(1, q + 1, dtype=u.dtype))[1].T


@partial(jax.jit, static_argnames="q")
def haar(u: Array, q: int) -> Array:
    """`φₖ(u) = 2^(j/2) ψ(2ʲu − i)` for `k = 2ʲ + i`, where ψ is 1 on [0, ½) and −1 on [½, 1).

    >>> print(jc.bases.haar(jnp.array([1.0]), 3).round(3))
    [[-1.     0.    -1.414]]
    """
    cells = np.array([2 ** (k.bit_length() - 1) for k in range(1, q + 1)], u.dtype)
    # The last half-cell of each level is closed, so that it holds u = 1.
    half = jnp.minimum(jnp.floor(2 * cells * u[:, None]), 2 * cells - 1)
    half -= 2 * (np.arange(1, q + 1, dtype=u.dtype) - cells)
    return jnp.where(half == 0, cells**0.5, jnp.where(half == 1, -(cells**0.5), 0))


BASES: dict[str, Basis] = {"cosine": cosine, "legendre": legendre, "haar": haar}


class Expansion(Node):
    """The map from p inputs to their `p q` basis functions, input by input."""

    # NumPy inputs are rescaled in their own precision, before any rounding to float32.
    low: Numeric
    high: Numeric
    basis: Basis = static()
    q: int = static()

    def __init__(
        self, X: Any, basis: str | Basis, q: Any, domain: Any, weights: Any = None
    ) -> None:
        X = as_inputs(X)
        if isinstance(basis, str):
            basis = BASES.get(basis, basis)
        if not callable(basis):
            raise ValueError(
                f"basis must be one of {list(BASES)} or a function (u, q), not {basis!r:.60}"
            )
        low, high = _range(X, weights) if domain is None else _ends(domain, X)
        self._assign(low=low, high=high, basis=basis, q=_size(q, len(X), basis))

    def __call__(self, X: Any, dtype: np.dtype) -> Array:
        """The design, `(n, p q)`. An input beyond its range counts as the nearest end."""
        X = as_inputs(X)
        if X.shape[1] != len(self.low):
            raise ValueError(
                f"X must have a column for each of {len(self.low)} inputs, not {X.shape[1]}"
            )
        require_room("the basis", (*X.shape, self.q), dtype, "lower q", copies=2)
        xp: Any = jnp if is_traced((X, self)) else np
        # An input that varies only by rounding is constant, and gets columns of zeros.
        width = self.high - self.low
        varies = width > 2 * np.finfo(width.dtype).eps * abs(self.high)
        u = xp.clip((X - self.low) / xp.where(varies, width, 1), 0, 1)
        values = on_host(as_numeric(self.basis(jnp.asarray(u.ravel(), dtype), self.q), "basis"))
        if values.shape != (X.size, self.q):
            raise ValueError(
                f"basis(u, q) must have shape (len(u), q) = {X.size, self.q}, not {values.shape}"
            )
        xp = jnp if is_traced((values, varies)) else np
        values = xp.where(varies[:, None], values.reshape(*X.shape, self.q), 0)
        enforce(finite("basis(X)", values))
        # Traced inputs cannot be refused; a row of NaN makes the solver flag them.
        values = xp.where(xp.isfinite(X)[..., None], values, np.nan)
        return jnp.asarray(values.reshape(len(X), -1), dtype)


def as_inputs(X: Any) -> Numeric:
    """Finite floating inputs, `(n, p)`. A vector is one input."""
    X = on_host(as_numeric(X, "X"))
    if X.ndim not in (1, 2) or X.size == 0:
        raise ValueError(f"X must have shape (samples, inputs) or (samples,), not {X.shape}")
    enforce(finite("X", X))
    if X.dtype not in (np.float32, np.float64):
        X = X.astype(float if isinstance(X, np.ndarray) else float_dtype(X))
    return X.reshape(len(X), -1)


def _range(X: Numeric, weights: Any) -> tuple[Numeric, Numeric]:
    """Each input's least and greatest value, among the rows that have weight."""
    if weights is not None:
        xp: Any = jnp if is_traced((X, weights)) else np
        X = xp.where((weights > 0)[:, None], X, xp.asarray(X)[weights.argmax()])
    return X.min(axis=0), X.max(axis=0)


def _ends(domain: Any, X: Numeric) -> tuple[Numeric, Numeric]:
    must = f"domain must be (low, high), each one number or one for each of {X.shape[1]} inputs"
    if not hasattr(domain, "__len__") or len(domain) != 2:
        raise ValueError(must)
    low, high = (as_parameter(end, "domain").astype(X.dtype) for end in domain)
    if not {low.shape, high.shape} <= {(), X.shape[1:]}:
        raise ValueError(must)
    low, high = (end + np.zeros(X.shape[1], X.dtype) for end in (low, high))
    enforce(
        finite("domain", low),
        finite("domain", high),
        Requirement("X", "lie within the domain", X, (low <= X) & (high >= X)),
    )
    return low, high


def _size(q: Any, n: int, basis: Basis) -> int:
    if q is None:
        q = max(min(math.ceil(2 * n ** (1 / 3)), n - 1), 1)
        # Part of a level of wavelets would resolve only the low end of the range.
        return 2 ** q.bit_length() - 1 if basis is haar else q
    q = q(n) if callable(q) else q
    if is_traced(q) or np.ndim(q) or np.asarray(q).dtype.kind not in "iuf" or not q >= 1 or q % 1:
        raise ValueError(
            f"q must be a whole number from 1, or a function of n that gives one, not {q!r:.60}"
        )
    return int(q)
