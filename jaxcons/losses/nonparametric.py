"""Regression on orthonormal bases: Claim v of the paper."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import matmul
from jaxcons.bases import Basis, Expansion, as_inputs
from jaxcons.families import Family
from jaxcons.hessians import Hessian
from jaxcons.inputs import as_numeric, column_names, float_dtype, require_same_columns
from jaxcons.losses.base import Loss, Point, Samples
from jaxcons.losses.composed import Arrangement, Composed, ComposedHessian
from jaxcons.losses.glm import GLM, as_offset
from jaxcons.noise import Noise
from jaxcons.noise.maps import NoiseMap
from jaxcons.pytree import static
from jaxcons.requirements import sample_weights


class Rows(Arrangement):
    """The rows of θ laid end to end, as the columns of the design are."""

    q: int = static()

    def __call__(self, params: Array) -> Array:
        return params.reshape(-1, *params.shape[2:])

    def transpose(self, values: Array) -> Array:
        return values.reshape(-1, self.q, *values.shape[1:])

    def restrict(self, hessian: Hessian, indices: Array) -> Hessian:
        columns = self.q * indices[:, None] + jnp.arange(self.q, dtype=indices.dtype)
        return _RowsHessian(hessian.restrict(columns.ravel()), self)


class _RowsHessian(ComposedHessian):
    arrangement: Rows

    def max_rank(self) -> int:
        # Solvers count it in rows of θ.
        return -(-self.hessian.max_rank() // self.arrangement.q)

    def row_width(self) -> int:
        return self.arrangement.q


class Nonparametric(Composed):
    """The GLM loss with `η = b + Σⱼ Σₖ θⱼₖ φₖ(uⱼ) + offset`, uⱼ being input j rescaled to [0, 1].

    Row j of θ, which is `(p, q)`, holds the function of input j. So `Group()` selects inputs,
    and `L1()` single basis functions.

    Args:
        X: the inputs, `(n, p)` or `(n,)`, on any range. A constant one gets a row of zeros.
        y: the responses, `(n,)`. Given `(n, tasks)`, θ is `(p, q, tasks)`.
        family: `Gaussian()` by default.
        basis: `"cosine"`, `"legendre"`, `"haar"`, or a function `(u, q) -> (len(u), q)`.
        q: the number of functions per input, or a function of n that gives it. The default is
            `⌈2 n^(1/3)⌉`, rounded up to whole levels for `"haar"`.
        domain: the `(low, high)` that is mapped to [0, 1]; by default, each input's range in
            the rows that have weight.
        intercept: whether to fit b. It stands for the constant function, which the bases leave
            out, and so it is fitted by default.
        weights: as for `GLM`.
        offset: as for `GLM`.

    >>> loss = losses.Nonparametric([10, 20, 30], [1.0, 2.0, 6.0], basis="legendre", q=1)
    >>> print(loss.predict([25, 30, 99], [[2 / 3**0.5]], 3.0).round(4))
    [4. 5. 5.]
    """

    inner: GLM
    arrangement: Rows
    expansion: Expansion

    has_columns = True

    def __init__(
        self,
        X: Any,
        y: Any,
        family: Family | None = None,
        basis: str | Basis = "cosine",
        *,
        q: Any = None,
        domain: Any = None,
        intercept: bool = True,
        weights: Any = None,
        offset: Any = None,
    ) -> None:
        self._assign(names=(column_names(X), None, column_names(y)))
        X = as_numeric(X, "X")
        counted = None if weights is None else sample_weights(weights, len(as_inputs(X)))
        expansion = Expansion(X, basis, q, domain, counted)
        design = expansion(X, float_dtype(X, as_numeric(y, "y")))
        inner = GLM(design, y, family, intercept=intercept, weights=weights, offset=offset)
        self._assign(
            inner=inner.for_many_fits(), arrangement=Rows(expansion.q), expansion=expansion
        )

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        """`L_n(θ, b)`. Left out, b is the best for θ, and is constant under differentiation."""
        params = self.as_params(params)
        return super().__call__(params, self._intercept_for(params, intercept))

    @property
    def family(self) -> Family:
        """The family of the responses."""
        return self.inner.family

    @property
    def y(self) -> Array:
        """The responses."""
        return self.inner.y

    def features(self, X: Any) -> Array:
        """`φₖ(uⱼ)` at each row of X, `(rows, p, q)`."""
        design = self.expansion(X, self.y.dtype)
        return design.reshape(len(design), -1, self.expansion.q)

    def predict(self, X: Any, params: Any, intercept: Any = None, *, offset: Any = None) -> Array:
        """The mean response at new inputs. Beyond an input's range, its function is constant.

        Left out, the intercept is the best for θ, as a solution's is, and the offset is zero.
        """
        require_same_columns(X, self.axis_names(0))
        params = self.as_params(params)
        eta = matmul(self.expansion(X, params.dtype), self.arrangement(params))
        eta += self._intercept_for(params, intercept)
        if offset is not None:
            eta += jnp.asarray(as_offset(offset, eta.shape), eta.dtype)
        return self.family.mean(eta)

    def with_response(self, y: Any) -> Self:
        """The same model for other responses. Given `E y`, that is the expected loss."""
        return self._replace(inner=self.inner.with_response(y))

    def hessian(self, point: Point) -> Hessian:
        return _RowsHessian(self.inner.hessian(point.cache), self.arrangement)

    def samples(self) -> Samples:
        return self.inner.samples()

    def subset(self, mask: Array, size: int) -> Self:
        return self._replace(inner=self.inner.subset(mask, size))

    def score(self, params: Array, intercept: Array) -> Array:
        return self.inner.score(self.arrangement(params), intercept)

    def noise_map(self) -> NoiseMap:
        return self.inner.noise_map()._replace(predictable=False)

    def default_noise(self) -> Noise:
        return self.inner.default_noise()

    def as_glm(self) -> GLM:
        return self.inner

    def residuals(self, params: Array) -> Array:
        return self.inner.residuals(self.arrangement(params))

    def deviation_gradient(self, expected: Loss) -> Array:
        if not isinstance(expected, Nonparametric):
            raise ValueError("the expected loss must be loss.with_response(mean of y)")
        return self.arrangement.transpose(self.inner.deviation_gradient(expected.inner))

    def growth(self, theta_star: Array, ord: float = jnp.inf) -> tuple[Array, Array]:
        return self.inner.growth(self.arrangement(theta_star), ord)

    def _intercept_for(self, params: Array, given: Any) -> Array:
        if given is None and self.intercept:
            return lax.stop_gradient(self).evaluate(lax.stop_gradient(params)).intercept
        return jnp.asarray(0 if given is None else given, params.dtype)
