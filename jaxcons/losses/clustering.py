"""Clustering with exponential families: Claim vi of the paper."""

from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import inner, machine_eps, matmul, ratio, shares, varying_like
from jaxcons.families import Family
from jaxcons.families.classical import as_family
from jaxcons.hessians import Hessian
from jaxcons.inputs import as_matrix, column_names, float_dtype, require_same_columns
from jaxcons.losses.base import Loss, Point, Samples
from jaxcons.losses.glm import GLM
from jaxcons.losses.likelihood import deviance_unit
from jaxcons.memory import require_room
from jaxcons.noise import Bounded, Noise
from jaxcons.pytree import static
from jaxcons.requirements import (
    NoGuarantee,
    Requirement,
    as_count,
    enforce,
    nonnegative,
    sample_weights,
)
from jaxcons.scales import Scale
from jaxcons.transfer import to_device

_CANDIDATES_PER_SEED = 4
_EMPTY_WEIGHT = 1e-6
_FIRST_STEP = 1e-3
_NO_RATE = (
    "clustering has a rate for a canonical link, with noise.Bounded or noise.SubGaussian for each "
    "coordinate of the whole mixture. With heavier tails no rate is known to fall with n"
)
_PROBES = np.array([-3, -1, -0.3, -0.01, 0.01, 0.3, 1, 3])


class Clustering(Loss):
    """`L_n(θ)` is the mean over samples of `minⱼ [A(θⱼ) − <x, θⱼ>]`, with a row θⱼ per cluster.

    For the Gaussian family this is k-means. `Group()` zeroes the rows that are not needed. The
    penalty shrinks towards θ = 0, so center Gaussian data. A fit is only stationary.

    Args:
        X: `(n, p)`, within the family's support.
        family: gives A; `Gaussian()` by default.
        max_clusters: the rows of θ.
        starts: how many k-means++ starts a fit tries, beside its own. It then tries to do
            without each cluster in turn, and to add as many. With 0 it does none of this.
        seed: fixes the starts.
        weights: non-negative sample weights, `(n,)`; only their ratios matter.

    >>> loss = losses.Clustering([[-2.0], [-2.0], [3.0]], max_clusters=2)
    >>> print(loss.labels([[3.0], [-2.0]]))
    [1 1 0]
    """

    X: Array
    family: Family
    weights: Array
    seed: Array
    max_clusters: int = static()
    starts: int = static()
    n: int = static()  #: The sample size that a rate is for.

    local_units = False
    exact_hessian = False

    def __init__(
        self,
        X: Any,
        family: Family | None = None,
        max_clusters: int = 8,
        *,
        starts: int = 8,
        seed: Any = 0,
        weights: Any = None,
    ) -> None:
        family = as_family(family)
        if family.eta_limit <= 0:
            raise ValueError(f"{family!r} is not defined at θ = 0, where unused clusters rest")
        self._assign(names=(None, column_names(X)))
        X = as_matrix(X, "X", "(samples, features)")
        enforce(*family.conditions(X, "X"))
        dtype, max_clusters = float_dtype(X), as_count(max_clusters, "max_clusters", 1)
        require_room("a cost per cluster", (len(X), max_clusters), dtype, "lower max_clusters")
        self._assign(
            X=to_device(X, dtype, "X"),
            family=family,
            weights=jnp.asarray(sample_weights(weights, len(X)), dtype),
            seed=jnp.uint32(seed if isinstance(seed, Array) else as_count(seed, "seed", 0)),
            max_clusters=max_clusters,
            starts=as_count(starts, "starts", 0),
            n=len(X),
        )

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        params = self.as_params(params)
        return self._mean(self.family.loss(params[self._labels(params)], self.X))

    def labels(self, params: Any, X: Any = None) -> Array:
        """The cluster of each sample, or of each row of a new X. Rows of zeros count as one."""
        if X is not None:
            require_same_columns(X, self.axis_names(1))
            X = as_matrix(X, "X", "(samples, features)")
            if X.shape[1] != self.X.shape[1]:
                raise ValueError(f"X must have {self.X.shape[1]} columns, not {X.shape[1]}")
            enforce(*self.family.conditions(X, "X"))
        return self._labels(self.as_params(params), X)

    def start(self) -> Array:
        return jnp.zeros((self.max_clusters, self.X.shape[1]), self.X.dtype)

    def requirements(self) -> Iterator[Requirement]:
        yield from self.family.conditions(self.X, "X")
        yield nonnegative("weights", self.weights)

    def evaluate(self, params: Array) -> Point:
        labels = self._labels(params)
        own = params[labels]
        slopes = self.family.residual(own, self.X)
        value = self._mean(self.family.fenchel_young(own, self.X, 0.0))
        rounding = 4 * machine_eps(value) * (value + self._mean(jnp.abs(slopes * own)))
        gradient = matmul(self._members(labels), slopes)
        return Point(params, jnp.zeros_like(value), value, rounding, gradient)

    def value_at(self, point: Point) -> Array:
        return self(point.params)

    def hessian(self, point: Point) -> Hessian:
        held = self.majorant(point.params)
        return held.hessian(held.evaluate(point.params))

    def null_deviance(self, null: Point) -> Array:
        # That of a single cluster, so that the mean of the data does not matter.
        single = jnp.broadcast_to(self._link(self._center()), self.X.shape)
        deviance = self._mean(self.family.fenchel_young(single, self.X, 0.0))
        size = self._mean(self.family.curvature(single, self.X) * single**2)
        return deviance_unit(deviance, size, roundings=16)

    def pull(self, params: Array) -> Array:
        """Entry by entry, the most that any set of samples can pull on a cluster at zero."""
        slopes = self.weights[:, None] * self.family.residual(jnp.zeros_like(self.X), self.X)
        if self.max_clusters == 1:
            return -slopes.sum(axis=0, keepdims=True)
        down, up = (jnp.maximum(sign * slopes, 0).sum(axis=0) for sign in (1, -1))
        return jnp.zeros_like(params) + jnp.maximum(down, up)

    @property
    def convex(self) -> bool:
        return False

    def majorant(self, params: Array) -> Loss:
        """The loss with each sample held in its cluster: a regression of the clusters' means."""
        sizes, means = self._means(self._labels(params))
        # An empty cluster is tied so lightly to where it is that the penalty can take it away.
        means = jnp.where(sizes > 0, means, self.family.mean(params))
        means = self._inside(means, 64 * machine_eps(means))
        weights = jnp.where(sizes > 0, sizes, _EMPTY_WEIGHT / len(self.X))
        return GLM(jnp.eye(len(params), dtype=params.dtype), means, self.family)._replace(
            weights=weights
        )

    @property
    def attempts(self) -> int:
        return self.starts and 2 * self.starts + self.max_clusters

    def attempt(self, index: Array, best: Array) -> Array:
        key = jax.random.fold_in(jax.random.key(self.seed), index)

        def centers(labels: Array) -> Array:
            sizes, means = self._means(labels)
            return varying_like(jnp.where(sizes > 0, self._link(means), 0), best)

        def with_one_more() -> Array:
            # A short step from zero towards a sample takes those on its side of the origin.
            toward = -self.family.residual(
                0 * best[:1], jax.random.choice(key, self.X, (1,), p=self.weights)
            )
            row = jnp.argmin(best.any(axis=1))
            return best.at[row].add(jnp.where(best[row].any(), 0, _FIRST_STEP * toward[0]))

        return lax.switch(
            jnp.int32(index >= self.starts) + (index >= self.starts + self.max_clusters),
            [
                lambda: centers(self._seeded_labels(key)),
                lambda: centers(self._labels_without(index - self.starts, best)),
                with_one_more,
            ],
        )

    @property
    def linear_deviation(self) -> bool:
        return False

    def samples(self) -> Samples:
        return Samples(self.weights)

    def subset(self, mask: Array, size: int) -> Self:
        return self._replace(weights=shares(self.weights * mask), n=size)

    def score(self, params: Array, intercept: Array) -> Array:
        return self.evaluate(params).value

    def default_noise(self) -> Noise:
        low, high = self.family.support
        if high - low == np.inf:
            raise NoGuarantee(_NO_RATE)
        return Bounded(high - low)

    def own_rate(self, scale: Scale, noise: Noise | None, delta: Array) -> Array:
        """In place of D.9, which is false. The noise is each coordinate's, in the mixture."""
        (q, p), n, tails = self.params_shape, self.n, (noise or self.default_noise()).envelope()
        if not self.family.canonical or tails is None or tails.scale is not None:
            raise NoGuarantee(_NO_RATE)
        # A fold gives some samples no weight, and has an n that counts only the others.
        equal = (self.weights == self.weights.max()) | (
            (self.weights == 0) & (jnp.count_nonzero(self.weights) >= n)
        )
        enforce(Requirement("for a rate, weights", "be equal", self.weights, equal))
        if tails.width is not None:
            ranges = jnp.ptp(self.X, axis=0)
            within = ranges <= 1.000001 * tails.width
            enforce(Requirement("the range of column", "be within the width", ranges, within))
            reach, bias = jnp.where(within.all(), tails.width / 2, jnp.nan), jnp.zeros(())
        else:
            # Clip at a level that no sample is likely to pass, and pay for the bias of clipping.
            reach = jnp.sqrt(2 * jnp.log(4 * n * p / delta)) * tails.sigma
            bias, delta = ratio(delta * tails.sigma**2, 2 * n * reach), delta / 2
        spread = 6 * np.sqrt(np.pi * np.log(4 * q * p) / n) + jnp.sqrt(2 * jnp.log(2 / delta) / n)
        eps = scale.l1_factor(self.start()) * (reach * spread + bias)
        return jnp.where(equal.all(), eps, jnp.nan)

    def deviation(self, expected: Loss, scale: Scale) -> Array:
        """The largest among the θ that have one nonzero entry, of a few sizes."""
        if not isinstance(expected, Clustering) or expected.params_shape != self.params_shape:
            raise ValueError("the expected loss must be a Clustering loss of the same size")
        p = self.X.shape[1]
        rows = jnp.asarray(np.kron(_PROBES[:, None], np.eye(p)), self.X.dtype)

        def gains(loss: Clustering) -> Array:
            costs = loss._costs(rows) - loss._costs(0 * rows[:1])
            return matmul(loss.weights, costs if self.max_clusters == 1 else jnp.minimum(costs, 0))

        sizes = lax.map(lambda row: scale(self.start().at[0].set(row)), rows)
        # At θ = 0 the two losses agree, if the link is canonical.
        return jnp.max(jnp.abs(gains(self) - gains(expected)) / sizes)

    def _costs(self, centers: Array, X: Any = None) -> Array:
        """Each sample's cost in each cluster, less a constant. The cost is affine in x."""
        center = jnp.broadcast_to(self._center(), centers.shape)
        slopes = jax.grad(lambda x: self.family.loss(centers, x).sum())(center)
        at_center = self._each(self.family.fenchel_young(centers, center, 0.0))
        X = self.X if X is None else jnp.asarray(X, self.X.dtype)
        return at_center + matmul(X - center[0], slopes.T)

    def _labels(self, params: Array, X: Any = None) -> Array:
        return jnp.argmin(self._costs(params, X), axis=1)

    def _members(self, labels: Array) -> Array:
        """For each cluster, the weights of its samples."""
        return (labels == jnp.arange(self.max_clusters)[:, None]) * self.weights

    def _mean(self, costs: Array) -> Array:
        return inner(self.weights, self._each(costs))

    def _center(self) -> Array:
        return jnp.clip(matmul(self.weights, self.X), *self.family.support)[None]

    def _each(self, costs: Array) -> Array:
        """A total for each row."""
        return costs.reshape(len(costs), -1).sum(axis=1)

    def _means(self, labels: Array) -> tuple[Array, Array]:
        """Each cluster's weight, as a column, and its mean."""
        members = self._members(labels)
        sizes = members.sum(axis=1, keepdims=True)
        return sizes, jnp.clip(ratio(matmul(members, self.X), sizes), *self.family.support)

    def _inside(self, means: Array, share: float) -> Array:
        """Means on the edge of the support, whose θ is infinite, moved this share of the way in."""
        finite = jnp.isfinite(self.family.link(means)).all(axis=1, keepdims=True)
        return means + jnp.where(finite, 0, share) * (
            self.family.mean(jnp.zeros_like(means)) - means
        )

    def _link(self, means: Array) -> Array:
        return self.family.link(self._inside(means, 1 / (len(self.X) + 1)))

    def _seeded_labels(self, key: Array) -> Array:
        """Greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
        X = self.X - self._center()
        lengths = jnp.sum(X**2, axis=1)

        def add_seed(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            labels, nearest = state
            odds = self.weights * jnp.where(k == 0, 1, nearest)
            drawn = jax.random.choice(
                jax.random.fold_in(key, k), len(X), (_CANDIDATES_PER_SEED,), p=odds
            )
            distances = jnp.maximum(lengths[drawn, None] + lengths - 2 * matmul(X[drawn], X.T), 0)
            best = distances[jnp.argmin(matmul(jnp.minimum(distances, nearest), self.weights))]
            return jnp.where(best < nearest, k, labels), jnp.minimum(best, nearest)

        first = jnp.zeros_like(lengths, int), lengths + jnp.inf
        return lax.fori_loop(0, self.max_clusters, add_seed, first)[0]

    def _labels_without(self, dropped: Array, params: Array) -> Array:
        kept = params.any(axis=1) & (jnp.arange(len(params)) != dropped)
        return jnp.argmin(jnp.where(kept, self._costs(params), jnp.inf), axis=1)
