"""Conditions on input, written once: an error in a plain call, a flag under a transform."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric, is_traced, on_host
from jaxcons.inputs import as_numeric


class NoGuarantee(ValueError):
    """The input is valid, but the theory has no such bound for it. The message says why."""


class Requirement(NamedTuple):
    """Reads "`name` must `must`", and `holds` says so for each entry of `values`."""

    name: str
    must: str
    values: Any
    holds: Any


def finite(name: str, values: Numeric) -> Requirement:
    values = on_host(values)
    holds = np.isfinite(values) if isinstance(values, np.ndarray) else jnp.isfinite(values)
    return Requirement(name, "be finite, with no NaN or infinity", values, holds)


def nonnegative(name: str, values: Numeric) -> Requirement:
    return Requirement(
        name, "be finite and non-negative", values, (values >= 0) & (values < np.inf)
    )


def positive(name: str, values: Numeric) -> Requirement:
    return Requirement(name, "be finite and positive", values, (values > 0) & (values < np.inf))


def probability(name: str, values: Numeric) -> Requirement:
    return Requirement(name, "lie strictly between 0 and 1", values, (values > 0) & (values < 1))


def signs(name: str, values: Numeric, *, missing: bool = True) -> Requirement:
    holds = (values == 1) | (values == -1) | (missing & (values != values))
    return Requirement(name, "be 1 or -1, or NaN if missing", values, holds)


def symmetric(name: str, matrix: Any, size: Any) -> Requirement:
    """To within what float32 might have rounded off entries of this size."""
    return Requirement(name, "be symmetric", matrix, abs(matrix - matrix.T) <= 1e-5 * size)


def as_count(value: Any, name: str, least: int) -> int:
    """A whole number that shapes the program, and so cannot be traced."""
    if not isinstance(value, int | np.integer) or not least <= value < 2**32:
        raise ValueError(f"{name} must be a whole number from {least} to 2**32 - 1, not {value!r}")
    return int(value)


def sample_weights(weights: Any, n: int, name: str = "weights") -> Numeric:
    """One weight per sample, scaled to sum to 1; equal by default."""
    weights = on_host(as_numeric(np.ones(n) if weights is None else weights, name))
    if weights.shape != (n,):
        raise ValueError(f"{name} must have shape {(n,)}, not {weights.shape}")
    weights = weights.astype(float)
    total = weights.sum()
    enforce(nonnegative(name, weights))
    enforce(Requirement(f"the sum of {name}", "be positive", total, total > 0))
    # With no weight at all it is −1, which a loss refuses, and which puts no NaN in a gradient.
    return (weights - (total == 0)) / (abs(total) + (total == 0))


def expect(value: Any, kind: type, name: str, example: str) -> None:
    """Raise a ValueError unless `value` is an instance of `kind`."""
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be an instance such as {example}, not {value!r:.60}")


def refuse_traced(value: Any, name: str) -> None:
    """Raise a ValueError if a setting that decides the program's structure is traced."""
    if is_traced(value if isinstance(value, list | tuple | Array) else None):
        raise ValueError(
            f"{name} cannot be traced: build the regularizer outside jit or vmap, and pass it in"
        )


def enforce(*requirements: Requirement, error: type[ValueError] = ValueError) -> None:
    """Raise a ValueError that names the first offending entry. Traced values pass."""
    for name, must, values, holds in requirements:
        if is_traced(holds) or np.all(holds):
            continue
        index = tuple(int(i) for i in np.unravel_index(np.argmin(holds), np.shape(holds)))
        entry = f"{name}{list(index)}" if index else "it"
        # Under `grad` with no `jit`, a value is traced and yet known.
        known = np.asarray(jax.lax.stop_gradient(values) if is_traced(values) else values)
        raise error(f"{name} must {must}, but {entry} is {known[index]}")


def satisfied(requirements: Iterable[Requirement]) -> Array:
    """Whether all hold, as a value that compiled code can use."""
    return jnp.array([jnp.all(requirement.holds) for requirement in requirements], bool).all()
