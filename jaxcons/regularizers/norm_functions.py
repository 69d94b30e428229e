"""The functions r of `OfNorm`: the five of the paper's section 4.2, and the user's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric, is_traced, machine_eps
from jaxcons.inputs import as_scalar
from jaxcons.pytree import Node, Versioned, static
from jaxcons.requirements import Requirement, enforce, nonnegative
from jaxcons.roots import bracket

_PROBES = np.r_[0, np.geomspace(1e-6, 1e6, 241)]


class NormFunction(Node, ABC):
    """A function r on `z ≥ 0` that is convex, nondecreasing and not negative.

    `OfNorm` also takes a plain function. Subclass this to give r fields that can be traced.

    >>> class Quadratic(reg.NormFunction):
    ...     a: float
    ...     def __call__(self, z):
    ...         return z + self.a * z**2
    >>> float(reg.OfNorm(reg.L1(), Quadratic(0.5))([1.0, -1.0]))
    4.0
    """

    @abstractmethod
    def __call__(self, z: Array) -> Array:
        """`r(z)`, for a single z."""

    def slope(self, z: Array) -> Array:
        """`r′(z)`, from the right at 0."""
        slope = jnp.vectorize(jax.grad(self))(jnp.maximum(z, jnp.finfo(z.dtype).tiny))
        return jnp.where((z == 0) & (jnp.abs(slope) < machine_eps(z) ** 2), 0, slope)

    def requirements(self) -> Iterator[Requirement]:
        """The conditions on r, as far as a grid of z can show them."""
        z = jnp.asarray(_PROBES)
        slopes, values = self.slope(z), jax.vmap(self)(z)
        yield nonnegative("r(0)", values[0])
        yield Requirement("r", "be nondecreasing", "of negative slope", slopes[0] >= 0)
        # Each chord lies between the slopes at its ends. That also rules out a jump.
        rises, runs = jnp.diff(values), jnp.diff(z)
        rounding = 100 * machine_eps(z) * (1 + values[1:] + slopes[1:] * z[1:])
        bent = (rises < slopes[:-1] * runs - rounding) | (rises > slopes[1:] * runs + rounding)
        where = np.char.mod("not so near z = %.2g", _PROBES[1:])
        yield Requirement(
            "r", "be convex", where[0] if is_traced(bent) else where[np.argmax(bent)], ~bent.any()
        )

    @property
    def kappa(self) -> Array | float:
        """`sup (z − r(z))`, or 0 if that is negative: the κ of Assumption B."""
        one = jnp.ones(())
        reached, conjugate, _ = self.conjugate(one, one)
        return jnp.where(reached < 1, jnp.inf, jnp.maximum(conjugate, 0))

    def conjugate(self, wanted: Array, near: Array) -> tuple[Array, Array, Array]:
        """The slope μ nearest to `wanted` that r attains, a bound on `r*(μ)`, and its rounding.

        `r*(μ) = sup (μz − r(z))` is sought at z up to far beyond `near`.
        """
        reaches = (near + self(jnp.zeros_like(near)) + machine_eps(near)) * 2.0 ** jnp.arange(60)
        slopes = self.slope(reaches.astype(near.dtype))
        slope = jnp.minimum(wanted, jnp.nanmax(slopes))
        reach = reaches[jnp.argmax(slopes >= slope)].astype(near.dtype)
        low, high = bracket(lambda z: self.slope(z) - slope, jnp.zeros_like(reach), reach)
        return slope, slope * high - self(low), 4 * machine_eps(near) * (slope * high + self(low))


class Own(NormFunction):
    """A plain function as a `NormFunction`."""

    function: Callable[[Array], Array] = static()

    def __post_init__(self) -> None:
        self._assign(function=Versioned.of_number(self.function))

    def __call__(self, z: Array) -> Array:
        return jnp.asarray(self.function(z), z.dtype)


class _OfThePaper(NormFunction):
    """Known to be convex, nondecreasing and at least z."""

    def requirements(self) -> Iterator[Requirement]:
        return iter(())

    @property
    def kappa(self) -> float:
        return 0.0


class Polynomial(_OfThePaper):
    """`r(z) = z^γ + γ^(−1/(γ−1)) − γ^(−γ/(γ−1))`, for γ > 1. The constant makes `r(z) ≥ z`.

    >>> float(reg.Polynomial(2)(jnp.array(3.0)))
    9.25
    """

    gamma: Numeric

    def __init__(self, gamma: Any) -> None:
        self._assign(gamma=as_scalar(gamma, "gamma"))
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        holds = (self.gamma > 1) & (self.gamma < np.inf)
        yield Requirement("gamma", "be finite and above 1", self.gamma, holds)

    def __call__(self, z: Array) -> Array:
        gamma = jnp.asarray(self.gamma, jnp.result_type(z, 0.0))
        return z**gamma + gamma ** (-1 / (gamma - 1)) * (1 - 1 / gamma)

    def slope(self, z: Array) -> Array:
        return jnp.where(z == 0, 0, super().slope(z))


class Insensitive(_OfThePaper):
    """`r(z) = max(z, γ)`: a norm up to γ costs nothing more than a norm of 0.

    >>> float(reg.Insensitive(2)(jnp.array(0.5)))
    2.0
    """

    gamma: Numeric

    def __init__(self, gamma: Any) -> None:
        self._assign(gamma=as_scalar(gamma, "gamma"))
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        yield nonnegative("gamma", self.gamma)

    def __call__(self, z: Array) -> Array:
        return jnp.maximum(z, jnp.asarray(self.gamma, jnp.result_type(z, 0.0)))


class Logistic(_OfThePaper):
    """`r(z) = log(1 + exp z)`.

    >>> print(f"{reg.Logistic()(jnp.array(0.0)):.4f}")
    0.6931
    """

    def __call__(self, z: Array) -> Array:
        return jax.nn.softplus(z)


class Exponential(_OfThePaper):
    """`r(z) = exp z − 1`.

    >>> print(f"{reg.Exponential()(jnp.array(1.0)):.4f}")
    1.7183
    """

    def __call__(self, z: Array) -> Array:
        return jnp.expm1(z)


class Entropy(_OfThePaper):
    """`r(z) = u log u + 1` with `u = max(z, 1/e)`.

    The paper's `z log z + 1` falls until 1/e, so it is not convex in θ. This is its convex
    envelope, and gives the same fit whenever that fit's norm is above 1/e.

    >>> float(reg.Entropy()(jnp.array(1.0)))
    1.0
    """

    def __call__(self, z: Array) -> Array:
        u = jnp.maximum(z, 1 / np.e)
        return u * jnp.log(u) + 1
