"""Arithmetic on arrays, traced or not, that every layer shares."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Constructors keep NumPy input on the host, where it stays float64 whatever JAX's flag says.
type Numeric = Array | np.ndarray


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer, whose value Python cannot see."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def on_cpu() -> bool:
    """Whether programs run on a CPU, where some forms are faster than on an accelerator."""
    return jax.default_backend() == "cpu"


def on_host(values: Numeric) -> Numeric:
    """A NumPy view of a JAX array in main memory: checking that compiles nothing."""
    if isinstance(values, jax.Array) and not is_traced(values) and on_cpu():
        return np.asarray(values)
    return values


def as_float(values: Any) -> Array:
    """A floating JAX array, in the precision of `values` where that is floating."""
    array = jnp.asarray(values)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def varying_like(tree: Any, data: Array) -> Any:
    """The tree unchanged, but typed as varying over the devices that `data` varies over.

    Under `shard_map` a loop that starts from constants and goes on with data needs this.
    """
    anchor = data.ravel()[0] == 0
    return jax.tree.map(lambda leaf: jnp.where(anchor, leaf, leaf), tree)


def machine_eps(array: Array | jax.ShapeDtypeStruct) -> float:
    """The spacing of floating-point numbers at 1, in the precision of `array`."""
    return float(jnp.finfo(array.dtype).eps)


def widened(tree: Any) -> Any:
    """The pytree with its float32 arrays in float64."""

    def widen(leaf: Any) -> Any:
        narrow = isinstance(leaf, jax.Array) and leaf.dtype == jnp.float32
        return leaf.astype(jnp.float64) if narrow else leaf

    return jax.tree.map(widen, tree)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` in full precision; GPUs would otherwise keep about three digits in float32."""
    # A CPU is always precise, and asking makes its products ten times slower on JAX 0.12.
    return jnp.matmul(a, b, precision=None if on_cpu() else "highest")


def inner(a: Array, b: Array) -> Array:
    """The sum of `a * b` over all entries."""
    # Not a dot product: under vmap that forces a transpose, and is many times slower.
    return jnp.sum(a * b)


def ratio(numerator: Array, denominator: Array, at_zero: float = 0.0) -> Array:
    """`numerator / denominator`, or `at_zero` where the denominator is 0; never a NaN gradient."""
    zero = denominator == 0
    return jnp.where(zero, at_zero, numerator / jnp.where(zero, 1, denominator))


def symmetrized[Matrix: Numeric](matrix: Matrix) -> Matrix:
    """The mean of a matrix and its transpose."""
    return (matrix + matrix.T) / 2  # type: ignore[return-value]


def shares(weights: Array) -> Array:
    """The weights, scaled to sum to 1."""
    return weights / weights.sum()


def distinct_values(like: Array) -> Array:
    """An array of that shape in which no entry is the mean of others, save by a rare accident."""
    return jnp.sqrt(jnp.arange(1, like.size + 1, dtype=like.dtype)).reshape(like.shape)


def level(size: Array, weight: Array) -> Array:
    """`size / weight`, where no λ holds back a pull on an unpenalized block, unless it is 0."""
    return jnp.where(size == 0, 0, size / jnp.where(size == 0, 1, weight))


def magnitude(values: Array) -> Array:
    """`|v|`, with derivative 0 at 0: the subgradient to report there. That of `abs` is 1."""
    return jnp.sign(values) * values


def root(squares: Array) -> Array:
    """The square root, with derivative 0 at 0, so that a norm has a finite gradient there."""
    zero = squares == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squares)))


def soft_threshold(values: Array, level: Array) -> Array:
    """`sign(v) max(|v| − level, 0)`."""
    return jnp.where(jnp.abs(values) < level, 0, values - jnp.sign(values) * level)
