"""Exponential-family PCA and matrix completion: Claim iii of the paper."""

from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons import noise
from jaxcons.families import Family
from jaxcons.families.classical import as_family
from jaxcons.inputs import as_matrix, float_dtype
from jaxcons.losses.base import Loss, Point
from jaxcons.losses.entries import Offsets
from jaxcons.losses.entrywise import Entrywise, Terms, observed_entries
from jaxcons.losses.likelihood import deviance_unit
from jaxcons.losses.white_noise import may_be_white_noise
from jaxcons.noise.maps import EntryMap, NoiseMap
from jaxcons.pytree import differ
from jaxcons.requirements import NoGuarantee, Requirement, enforce
from jaxcons.transfer import to_device

_OFFSETS = {
    False: (False, False),
    True: (True, True),
    "rows": (True, False),
    "columns": (False, True),
}


class ExponentialPCA(Entrywise):
    """`L_n(θ, b)` is the mean of `A(ηᵢⱼ) − Yᵢⱼ ηᵢⱼ` over the observed entries, with `η = θ + b`.

    With `Trace()` it fits a matrix of low rank, and so fills in the missing entries.

    Args:
        Y: a matrix within the family's support, in which NaN is missing. θ has its shape.
        family: gives A; `Gaussian()` by default.
        intercept: which unpenalized offsets b to fit: `"rows"`, `"columns"`, or True for both.
        weights: non-negative, shaped like Y; only their ratios matter.

    >>> loss = losses.ExponentialPCA([[1.0, jnp.nan], [jnp.nan, 4.0]])
    >>> print(jax.grad(loss)(jnp.zeros((2, 2))))
    [[-0.5  0. ]
     [ 0.  -2. ]]
    """

    y: Array
    family: Family

    def __init__(
        self,
        Y: Any,
        family: Family | None = None,
        *,
        intercept: bool | str = False,
        weights: Any = None,
    ) -> None:
        family = as_family(family)
        if not family.entrywise or family.eta_limit <= 0:
            raise ValueError(f"{family!r} cannot model entries one by one, starting from θ = 0")
        if not isinstance(intercept, bool | np.bool_ | str) or intercept not in _OFFSETS:
            raise ValueError(f"intercept must be one of {list(_OFFSETS)}, not {intercept!r}")
        Y = as_matrix(Y, "Y", "(rows, columns)")
        enforce(Requirement("Y", "be finite, or NaN if missing", Y, abs(Y * 1.0) != np.inf))
        enforce(Requirement("Y", family.admitted, Y, family.admits(Y) | (Y != Y)))
        dtype = float_dtype(Y)
        entries, weights = observed_entries(Y, weights, dtype)
        y = to_device(entries.take(Y), dtype, "Y")
        self._assign(
            entries=entries,
            weights=weights,
            offsets=Offsets.of(entries, *_OFFSETS[intercept]) if intercept else None,
            y=jnp.where(weights > 0, y, family.mean(jnp.zeros((), dtype))),
            family=family,
        )
        enforce(*self._finite_offsets())

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        return super().__call__(self.predictor(params, intercept))

    def predictor(self, params: Any, intercept: Any = None) -> Array:
        """η at every entry. A solution's `intercept` holds the rows' offsets, then the columns'."""
        params = self.as_params(params)
        if self.offsets is None:
            return params
        if np.shape(intercept) != (sum(params.shape),):
            raise ValueError("this loss has offsets: pass the solution's `intercept` too")
        rows, columns = jnp.split(jnp.asarray(intercept, params.dtype), [len(params)])
        return params + (rows[:, None] + columns)

    def predict(self, params: Any, intercept: Any = None) -> Array:
        """The fitted mean `A′(η)` at every entry, missing or not."""
        return self.family.mean(self.predictor(params, intercept))

    def with_response(self, Y: Any) -> Self:
        """The same model for another matrix, at the same entries. `E Y` gives the expected loss."""
        y = self.take(self.as_params(as_matrix(Y, "Y", str(self.params_shape)), "Y"))
        loss = self._replace(y=jnp.where(self.weights > 0, y, self.y))
        enforce(*loss.requirements())
        return loss

    @property
    def quadratic(self) -> bool:
        return self.family.concordance == 0

    def requirements(self) -> Iterator[Requirement]:
        valid = self.family.admits(self.y) & jnp.isfinite(self.y)
        yield Requirement("the observed entries of Y", self.family.admitted, self.y, valid)
        yield Requirement("weights", "be non-negative", self.weights, self.weights >= 0)
        yield from self._finite_offsets()

    def cost(self, eta: Array) -> Array:
        return self.family.loss(eta, self.y)

    def terms(self, eta: Array) -> Terms:
        family, y = self.family, self.y
        return Terms(
            eta,
            family.fenchel_young(eta, y, 0.0),
            family.residual(eta, y),
            family.curvature(eta, y),
        )

    def fenchel_young(self, terms: Terms, u: Array) -> Array:
        return self.family.fenchel_young(terms.eta, self.y, u)

    def slope_range(self) -> tuple[Array, Array]:
        low, high = self.family.support if self.family.canonical else (-jnp.inf, jnp.inf)
        return low - self.y, high - self.y

    def fit(self, eta: Array) -> tuple[Terms, Array]:
        if (offsets := self.offsets) is None:
            return super().fit(eta)

        def derivatives(shift: Array) -> tuple[Array, Array]:
            terms = self.terms(eta + shift)
            return self.weighted(terms.slope), self.weighted(terms.curvature)

        level = self.family.link(self.mean(self.y)) - self.mean(eta)
        best = offsets.minimize(derivatives, level, self.family.concordance)
        terms = self.terms(eta + offsets.spread(best))
        # One more Newton step, too small to add to b, makes each line's slopes sum to zero.
        last = offsets.regress(self.weighted(terms.curvature), self.weighted(terms.slope))
        slope = terms.slope - terms.curvature * offsets.spread(last)
        return terms._replace(slope=slope), offsets.normalized(best, self.weights)

    def null_deviance(self, null: Point) -> Array:
        size = self.mean(null.cache.curvature * null.cache.eta**2)
        return deviance_unit(null.value, size, roundings=16)

    def falls_forever(self, point: Point, direction: Array) -> Array:
        return self.on_tail(point, direction, self.y, self.family.support)

    def score(self, params: Array, intercept: Array) -> Array:
        return self.mean(self.terms(self.take(self.predictor(params, intercept))).value)

    def noise_map(self) -> NoiseMap:
        self._require_linear_deviation()
        low, high = self.family.support
        weights, y = self.entries.put(self.weights), self.entries.put(self.y).reshape(1, -1)
        return EntryMap.of_entries(weights, high - low, observed=y)

    def default_noise(self) -> noise.Noise:
        white = self.quadratic and may_be_white_noise(self.y, self.weights)
        return noise.Gaussian() if white else super().default_noise()

    def deviation_gradient(self, expected: Loss) -> Array:
        self._require_linear_deviation()
        if not isinstance(expected, ExponentialPCA) or differ(
            self._replace(y=None), expected._replace(y=None)
        ):
            raise ValueError(
                "the expected loss must have the same entries, weights and family; "
                "loss.with_response(mean of Y) makes it"
            )
        return self.entries.put(self.weighted(self.y - expected.y))

    def growth(self, theta_star: Array, ord: float = jnp.inf) -> tuple[Array, Array]:
        return self.least_curvature(theta_star), jnp.asarray(
            self.family.concordance, theta_star.dtype
        )

    def _require_linear_deviation(self) -> None:
        if self.offsets is not None or not self.family.canonical:
            raise NoGuarantee("the theory covers a canonical link, and no unpenalized offsets")

    def cannot_spare(self, mask: np.ndarray) -> np.ndarray:
        needed = super().cannot_spare(mask)
        for line in () if self.offsets is None else map(np.asarray, self.offsets.lines):
            for edge in filter(np.isfinite, self.family.support):
                inside = (np.asarray(self.y) != edge) & (np.asarray(self.weights) > 0)
                needed |= inside & (np.bincount(line, inside * mask)[line] == 0)
        return needed

    def _finite_offsets(self) -> Iterator[Requirement]:
        if self.offsets is None:
            return
        counts, rows = self.offsets.totals(self.weights), self.entries.shape[0]
        for edge in filter(np.isfinite, self.family.support):
            varies = (self.offsets.totals(self.weighted(self.y != edge)) > 0) | (counts == 0)
            must = "take more than one value, or its offset is infinite"
            for name, holds in zip(("row", "column"), jnp.split(varies, [rows]), strict=True):
                yield Requirement(name, must, np.full(holds.shape, f"always {edge:g}"), holds)
        if len(self.offsets.lines) == 2 and np.isfinite(self.family.support).any():
            ends = ((self.y == edge) | (self.weights == 0) for edge in self.family.support)
            must = "have no block that row and column offsets fit only by being infinite"
            yield Requirement(
                "Y",
                must,
                self.entries.put(self.y),
                self.entries.put(self.offsets.pinned(*ends), True),
            )
