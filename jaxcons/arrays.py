"""Array conversion and arithmetic that every layer shares."""

import warnings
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


def as_numeric(values: Any, name: str) -> Numeric:
    """A JAX array as it is, and anything else as a real NumPy array."""
    if isinstance(values, jax.Array):
        array: Numeric = values
    elif isinstance(values, list | tuple) and is_traced(values):
        array = jnp.asarray(values)
    elif np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries; fill or drop them")
    else:
        try:
            array = np.asarray(values)
            if array.dtype.kind not in "biufcmM":
                # pandas marks a missing entry by its own NA, which is no float.
                known = np.where(values.isna(), np.nan, array) if hasattr(values, "isna") else array
                array = known.astype(float)
        except (TypeError, ValueError) as error:
            kind = type(values).__name__
            raise ValueError(
                f"{name} must be a dense array of numbers; got {kind}: {error}"
            ) from None
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def as_matrix(values: Any, name: str, axes: str) -> Numeric:
    """`as_numeric`, for data that must be a matrix with these axes. A masked entry is NaN."""
    if np.ma.is_masked(values):
        values = np.ma.filled(values * 1.0, np.nan)
    array = on_host(as_numeric(values, name))
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} must have shape {axes}, not {array.shape}")
    return array


def column_names(values: Any) -> tuple[str, ...] | None:
    """The names of a data frame's columns."""
    columns = getattr(values, "columns", None)
    return None if columns is None else tuple(map(str, columns))


def require_same_columns(X: Any, fitted: tuple[str, ...] | None) -> None:
    """Refuse a data frame whose columns are not, in order, those that were fitted."""
    for place, (ours, theirs) in enumerate(zip(fitted or (), column_names(X) or (), strict=False)):
        if ours != theirs:
            raise ValueError(f"column {place} of X is {theirs!r}, but was {ours!r} in the fit")


def as_parameter(values: Any, name: str) -> Numeric:
    """A continuous setting as a leaf. `1`, `1.0` and `np.float32(1)` compile alike."""
    array = on_host(as_numeric(values, name))
    return array if is_traced(array) else array.astype(float)


def as_scalar(value: Any, name: str) -> Numeric:
    """`as_parameter`, for a setting that must be a single number."""
    array = as_parameter(value, name)
    if array.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
    return array


def float_dtype(*arrays: Numeric) -> np.dtype:
    """The precision of the first floating array: float32, or float64 where JAX allows it."""
    dtype = next(
        (a.dtype for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)), np.dtype(float)
    )
    return jax.dtypes.canonicalize_dtype(np.float64 if dtype.itemsize > 4 else np.float32)


def as_float(values: Any) -> Array:
    """A floating JAX array, in the precision of `values` where that is floating."""
    array = jnp.asarray(values)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def to_device(values: Numeric, dtype: np.dtype, name: str) -> Array:
    """Convert data to `dtype`, with a warning if that rounds away its variation."""
    if isinstance(values, jax.Array):
        return values.astype(dtype)
    if values.dtype.itemsize > dtype.itemsize and values.ndim:
        low, high = values.min(axis=0), values.max(axis=0)
        if np.any((low < high) & (high - low < 1e3 * np.finfo(dtype).eps * np.abs(high))):
            warnings.warn(
                f"{name} varies so little around its mean that {dtype} keeps under three digits "
                "of the variation. Pass float64 data and set JAX_ENABLE_X64=1.",
                stacklevel=3,
            )
    # JAX adopts a 64-byte aligned buffer as it is; its own copy is several times slower.
    memory = np.empty(values.size * dtype.itemsize + 64, np.uint8)
    copy = np.ndarray(values.shape, dtype, memory, offset=-memory.ctypes.data % 64)
    copy[...] = values
    return jax.device_put(copy)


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
