"""Generalized linear models with a known θ*."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcons import losses
from jaxcons.arrays import Numeric
from jaxcons.families import Family, Gaussian
from jaxcons.inputs import as_numeric, float_dtype
from jaxcons.losses.glm_design import as_design, as_predictors
from jaxcons.memory import require_room
from jaxcons.noise import Noise
from jaxcons.populations.base import Population, noise_scale
from jaxcons.populations.designs import DESIGNS, RandomDesign
from jaxcons.populations.errors import with_errors
from jaxcons.pytree import static
from jaxcons.requirements import Requirement, enforce, finite
from jaxcons.sparse import is_sparse


class GLM(Population):
    """Independent `yᵢ` from the family with mean `A′(xᵢᵀθ*)`, given a fixed design.

    Args:
        theta_star: the true coefficients, `(p,)` or `(p, tasks)`, in the dtype of the trials.
            For the multinomial, `(p, classes)`.
        family: `Gaussian()` by default.
        design: `"rademacher"` for ±1 entries, `"gaussian"`, `"toeplitz"`, `"heavy-tailed"`,
            `"majority"`, an array whose first n rows are used, or a function `(key, (n, p)) -> X`.
            X may be sparse. The canonical Gamma needs one with `Xθ* < 0`.
        sigma: the standard deviation of the Gaussian family's errors, or the coefficient of
            variation of a Gamma response. Other families have none to set.
        noise: the law of the Gaussian family's errors: `"gaussian"`, `"bounded"`, `"student-t"`,
            `"dependent"`, a `StudentT`, `Runs`, a `Noise` that can sample, or a function
            `(key, (n, tasks)) -> errors` of mean 0. The last two set their own size.

    >>> population = populations.GLM([1.0, 0.0], families.Gaussian(), sigma=0.5)
    >>> population.noise(population.expected_loss(jax.random.key(0), n=10))
    SubGaussian(sigma=0.5)
    """

    family: Family
    sigma: Numeric
    rows: Numeric | None
    design: Callable[..., Array] | None = static()

    def __init__(
        self,
        theta_star: Any,
        family: Family | None = None,
        design: Any = "rademacher",
        sigma: Any = 1.0,
        *,
        noise: Any = "gaussian",
    ) -> None:
        theta_star = as_numeric(theta_star, "theta_star")
        if theta_star.ndim not in (1, 2) or theta_star.size == 0:
            raise ValueError(
                f"theta_star must be a non-empty vector or matrix, not of shape {theta_star.shape}"
            )
        family = with_errors(family, noise)
        sigma = noise_scale(sigma, family)
        if not family.entrywise and (theta_star.ndim != 2 or theta_star.shape[1] < 2):
            raise ValueError(
                f"theta_star must have shape (features, classes) for {type(family).__name__}, "
                f"not {theta_star.shape}"
            )
        enforce(finite("theta_star", theta_star))
        if isinstance(design, str) and design not in DESIGNS:
            raise ValueError(
                f"design must be one of {list(DESIGNS)}, an array or a function, not {design!r}"
            )
        if isinstance(design, str):
            design = DESIGNS[design]
        elif is_sparse(design):
            # A SciPy matrix cannot be a leaf of a pytree.
            design = partial(_first_rows, as_predictors(design, "design"))
        is_recipe = callable(design)
        self._assign(
            theta_star=theta_star,
            family=family,
            sigma=sigma,
            rows=None if is_recipe else as_numeric(design, "design"),
            design=design if is_recipe else None,
        )

    def expected_loss(self, key: Array, n: int) -> losses.GLM:
        shape, dtype = (n, len(self.theta_star)), float_dtype(self.theta_star)
        if self.rows is not None:
            X = self.rows[:n]
        elif isinstance(self.design, RandomDesign):
            require_room("the design", shape, dtype, "make n or θ smaller")
            X = self.design(key, shape, dtype)
        else:
            assert self.design is not None
            X = self.design(key, shape)
        if X.shape != shape:
            raise ValueError(
                f"the design gives shape {X.shape}, but n and theta_star ask for {shape}"
            )
        return self._expected(X.astype(dtype) if is_sparse(X) else jnp.asarray(X, dtype))

    def draw(self, key: Array, expected: losses.Loss) -> losses.GLM:
        assert isinstance(expected, losses.GLM)
        sigma = jnp.asarray(self.sigma, expected.y.dtype)
        return expected.with_response(self.family.sample(key, expected.y, sigma))

    def noise(self, expected: losses.Loss) -> Noise:
        assert isinstance(expected, losses.GLM)
        return self.family.noise_model(expected.y, jnp.asarray(self.sigma))

    def reduce(self, expected: losses.Loss) -> tuple[Population, losses.Loss]:
        assert isinstance(expected, losses.GLM)
        n = expected.design.shape[0]
        if not self._reduces(n) or expected.design.sparse:
            return self, expected
        triangle = jnp.linalg.qr(expected.design.dense(), mode="r")
        return self._with_triangle(jnp.copysign(1, triangle.diagonal())[:, None] * triangle, n)

    def reduced(self, key: Array, n: int) -> tuple[Population, losses.Loss] | None:
        if not (self._reduces(n) and isinstance(self.design, RandomDesign)):
            return None
        shape, dtype = (n, len(self.theta_star)), float_dtype(self.theta_star)
        require_room("the design's Gram matrix", 2 * shape[1:], dtype, "make θ smaller")
        triangle = self.design.triangle(key, shape, dtype)
        return None if triangle is None else self._with_triangle(triangle, n)

    def _reduces(self, n: int) -> bool:
        return type(self.family) is Gaussian and n > len(self.theta_star)

    def _with_triangle(self, triangle: Array, n: int) -> tuple[Population, losses.Loss]:
        # With X = QR, Qᵀe is again white Gaussian noise, so p rows carry all that n do.
        shrink = (len(triangle) / n) ** 0.5
        return self._replace(sigma=self.sigma * shrink), self._expected(triangle * shrink)

    def _expected(self, X: Any) -> losses.GLM:
        design, _ = as_design(as_predictors(X, "design"), "design", X.dtype, None)
        eta, limit = design.matvec(jnp.asarray(self.theta_star, X.dtype)), self.family.eta_limit
        if limit < jnp.inf:
            must = f"be below {limit:g} for {self.family!r}, which takes a design that makes it so"
            enforce(Requirement("(design @ theta_star)", must, eta, eta < limit))
        mean = self.family.mean(eta)
        enforce(finite("the mean response at theta_star", mean))
        return losses.GLM(X, mean, self.family)


def _first_rows(X: Any, key: Array, shape: tuple[int, int]) -> Any:
    return X[: shape[0]]
