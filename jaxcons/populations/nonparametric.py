"""Additive models whose true functions have known basis coefficients."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcons import losses
from jaxcons.arrays import Numeric
from jaxcons.bases import Basis, Expansion, as_inputs
from jaxcons.families import Family
from jaxcons.inputs import as_numeric, float_dtype
from jaxcons.losses.nonparametric import Rows
from jaxcons.memory import require_room
from jaxcons.noise import Noise
from jaxcons.populations.base import Population
from jaxcons.populations.glm import GLM
from jaxcons.pytree import static
from jaxcons.requirements import enforce, finite


class Nonparametric(Population):
    """Independent `yᵢ` with mean `A′(Σⱼ Σₖ θ*ⱼₖ φₖ(xᵢⱼ))`, given fixed inputs in [0, 1].

    The model has no intercept, so the theorems hold for every family.

    Args:
        theta_star: the true coefficients, `(p, q)` or `(p, q, tasks)`.
        family: `Gaussian()` by default.
        basis: as for `losses.Nonparametric`.
        design: `"uniform"`, an array whose first n rows are used, or a function
            `(key, (n, p)) -> X`.
        sigma: as for `populations.GLM`.
        noise: as for `populations.GLM`.
        q: how many functions to fit per input, or a function of n that gives it; by default,
            as many as θ* has. Further true coefficients are zero, and a sweep pads θ* with them.

    >>> population = populations.Nonparametric([[1.0, 0.5]], q=lambda n: n // 10)
    >>> population.expected_loss(jax.random.key(0), n=40).params_shape
    (1, 4)
    """

    responses: GLM  #: The law of y, given the basis functions.
    rows: Numeric | None
    design: Callable[..., Array] | None = static()
    basis: str | Basis = static()
    q: int | Callable[[int], int] = static()

    def __init__(
        self,
        theta_star: Any,
        family: Family | None = None,
        basis: str | Basis = "cosine",
        design: Any = "uniform",
        sigma: Any = 1.0,
        *,
        noise: Any = "gaussian",
        q: Any = None,
    ) -> None:
        theta_star = as_numeric(theta_star, "theta_star")
        if theta_star.ndim not in (2, 3) or theta_star.size == 0:
            raise ValueError(f"theta_star must have shape (inputs, q), not {theta_star.shape}")
        enforce(finite("theta_star", theta_star))
        if isinstance(design, str):
            if design != "uniform":
                raise ValueError(
                    f"design must be 'uniform', an array or a function, not {design!r}"
                )
            design = jax.random.uniform
        self._assign(
            theta_star=theta_star,
            responses=GLM(
                theta_star.reshape(-1, *theta_star.shape[2:]), family, sigma=sigma, noise=noise
            ),
            rows=None if callable(design) else as_inputs(design),
            design=design if callable(design) else None,
            basis=basis,
            q=theta_star.shape[1] if q is None else q,
        )

    def expected_loss(self, key: Array, n: int) -> losses.Nonparametric:
        shape, dtype = (n, len(self.theta_star)), float_dtype(self.theta_star)
        require_room("the design", shape, dtype, "make n or θ smaller")
        X = self.rows if self.design is None else self.design(key, shape)
        X = jnp.asarray(as_inputs(X)[:n], dtype)
        if X.shape != shape:
            raise ValueError(
                f"the design gives shape {X.shape}, but n and theta_star ask for {shape}"
            )
        expansion = Expansion(X, self.basis, self.q, (0, 1))
        law = self._padded(expansion.q).responses
        mean = law._replace(rows=expansion(X, dtype)).expected_loss(key, n).y
        return losses.Nonparametric(
            X, mean, law.family, self.basis, q=expansion.q, domain=(0, 1), intercept=False
        )

    def draw(self, key: Array, expected: losses.Loss) -> losses.Nonparametric:
        assert isinstance(expected, losses.Nonparametric)
        return expected._replace(inner=self.responses.draw(key, expected.inner))

    def noise(self, expected: losses.Loss) -> Noise:
        assert isinstance(expected, losses.Nonparametric)
        return self.responses.noise(expected.inner)

    def reduce(self, expected: losses.Loss) -> tuple[Population, losses.Loss]:
        assert isinstance(expected, losses.Nonparametric)
        padded = self._padded(expected.expansion.q)
        responses, inner = padded.responses.reduce(expected.inner)
        return padded._replace(responses=responses), expected._replace(inner=inner)

    def _padded(self, q: int) -> "Nonparametric":
        p, known, *tasks = self.theta_star.shape
        if q < known:
            raise ValueError(f"q must be at least the {known} columns of theta_star, not {q}")
        theta_star = jnp.zeros((p, q, *tasks), float_dtype(self.theta_star))
        theta_star = theta_star.at[:, :known].set(self.theta_star)
        responses = self.responses._replace(theta_star=Rows(q)(theta_star))
        return self._replace(theta_star=theta_star, responses=responses)
