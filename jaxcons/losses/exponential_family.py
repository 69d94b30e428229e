"""Maximum likelihood in an exponential family: Claim i of the paper."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric, inner, is_traced, machine_eps, on_host, shares
from jaxcons.families import Family
from jaxcons.inputs import as_numeric, as_parameter, column_names, float_dtype
from jaxcons.losses.autodiff import AutodiffHessian
from jaxcons.losses.base import Loss, Point, Samples
from jaxcons.losses.composed import Arrangement, Composed
from jaxcons.losses.custom import Custom
from jaxcons.losses.glm import GLM
from jaxcons.noise.maps import NoiseMap
from jaxcons.pytree import as_pytree, differ, static
from jaxcons.requirements import (
    Requirement,
    enforce,
    finite,
    nonnegative,
    sample_weights,
    satisfied,
)


class _Reshape(Arrangement):
    shape: tuple[int, ...] = static()
    inner_shape: tuple[int, ...] = static()

    def __call__(self, params: Array) -> Array:
        return params.reshape(self.inner_shape)

    def transpose(self, values: Array) -> Array:
        return jnp.broadcast_to(values, self.inner_shape).reshape(self.shape)


def _canonical(params: Array, log_partition: Callable[[Array], Array], mean: Array) -> Array:
    return jnp.sum(log_partition(params)) - inner(mean, params)


class _FromFunction(Custom):
    """`A(θ) − <y, θ>`. It answers as the GLM of one sample does, where A is a `Family`."""

    def __init__(self, log_partition: Callable[[Array], Array], y: Array, init: Array) -> None:
        super().__init__(_canonical, init, (log_partition, y), convex=True)

    @property
    def y(self) -> Array:
        return self.data[1]

    def with_response(self, y: Array) -> Self:
        return self._replace(data=(self.data[0], y))

    def evaluate(self, params: Array) -> Point:
        point = super().evaluate(params)
        cancelled = 8 * machine_eps(params) * jnp.abs(self.y * params).sum()
        return point._replace(rounding=point.rounding + cancelled)

    def falls_forever(self, point: Point, direction: Array) -> Array:
        # Far along a tail the fitted mean rounds to y and leaves no direction. What shows it
        # then is a variance that has been lost in the rounding of that mean.
        variance, at_start = (
            AutodiffHessian(self, at).scales() for at in (point, self.null_point())
        )
        lost = variance < jnp.minimum(16 * machine_eps(variance) * self.y**2, at_start / 16)
        return lost.any() | super().falls_forever(point, direction)

    def noise_map(self) -> NoiseMap:
        return NoiseMap.of_sums(jnp.ones(1, self.y.dtype))

    def deviation_gradient(self, expected: Loss) -> Array:
        if not isinstance(expected, _FromFunction) or differ(
            self._replace(init=None, data=self.data[0], version=""),
            expected._replace(init=None, data=expected.data[0], version=""),
        ):
            raise ValueError("the expected loss must have the same log_partition")
        return self.y - expected.y


class ExponentialFamily(Composed):
    """`L_n(θ) = A(θ) − <T, θ>`, where T is the mean of the statistics.

    Args:
        statistics: the sufficient statistics, a row per sample. θ has the shape of one row,
            which may be a number, a vector or a matrix.
        log_partition: A, as a convex JAX function of θ, whose output is summed and is NaN or
            infinite outside the domain. A `Family` stands for its own A, applied to each
            entry; its conjugate is known, so its fits have a gap.
        init: a θ inside the domain, where fits start; zero by default.
        weights: non-negative sample weights, `(n,)`; only their ratios matter.
        keep_samples: whether to keep the statistics, which folds and unknown variances need.

    >>> waits = jnp.array([1.0, 3.0])
    >>> loss = losses.ExponentialFamily(waits, lambda theta: -jnp.log(-theta), init=-1.0)
    >>> float(loss(-1.0))
    2.0
    """

    inner: GLM | _FromFunction
    weights: Array  #: They sum to 1.
    init: Array | None
    rows: Array | None  #: The statistics, each row flat.

    local_units = True

    def __init__(
        self,
        statistics: Any,
        log_partition: Family | Callable[[Array], Array],
        *,
        init: Any = None,
        weights: Any = None,
        keep_samples: bool = True,
    ) -> None:
        self._assign(names=(column_names(statistics),))
        statistics = on_host(as_numeric(statistics, "statistics"))
        if statistics.ndim == 0 or statistics.size == 0:
            raise ValueError(f"statistics must have a row per sample, not shape {statistics.shape}")
        n, shape, dtype = len(statistics), statistics.shape[1:], float_dtype(statistics)
        weights = sample_weights(weights, n)
        if init is not None:
            init = as_parameter(init, "init")
            if init.shape not in ((), shape):
                raise ValueError(f"init must have the shape of a row, {shape}, not {init.shape}")
            enforce(finite("init", init))
            init = jnp.broadcast_to(jnp.asarray(init, dtype), shape)

        loss: GLM | _FromFunction
        if isinstance(log_partition, Family):
            if not log_partition.canonical:
                raise ValueError("the family must have its canonical link, so that θ is natural")
            if not log_partition.entrywise and len(shape) != 1:
                raise ValueError(f"statistics must be a matrix for this family, not {n, *shape}")
            # One sample whose responses are the mean: the GLM's gap is then this loss's.
            mean = _mean(statistics, weights, log_partition).astype(dtype)
            loss = GLM(np.ones((1, 1), dtype), mean.reshape(1, -1), log_partition)
        else:
            mean = _mean(statistics, weights, None).astype(dtype)
            start = jnp.zeros(shape, dtype) if init is None else init
            function = as_pytree(log_partition, "log_partition, unless it is a Family instance,")
            loss = _FromFunction(function, jnp.asarray(mean), start)
        self._assign(
            inner=loss,
            arrangement=_Reshape(shape, loss.params_shape),
            weights=jnp.asarray(weights, dtype),
            init=init,
            rows=jnp.array(statistics.reshape(n, -1), dtype) if keep_samples else None,
        )
        if init is not None:
            enforce(finite("the loss at init (pass an init inside the domain)", _at_start(self)))

    @property
    def mean(self) -> Array:
        """T, the mean of the statistics."""
        return self.arrangement.transpose(self.inner.y)

    def with_mean(self, mean: Any) -> Self:
        """The same model for another mean. Given `E t`, that is the expected loss."""
        mean = as_parameter(mean, "mean")
        if mean.shape != self.params_shape:
            raise ValueError(f"mean must have shape {self.params_shape}, not {mean.shape}")
        enforce(finite("mean", mean))
        y = self.arrangement(jnp.array(mean, self.weights.dtype))
        return self._replace(inner=self.inner.with_response(y), rows=None)

    def start(self) -> Array:
        return super().start() if self.init is None else self.init

    def null_point(self) -> Point:
        return self.evaluate(self.start())

    def null_deviance(self, null: Point) -> Array:
        return jnp.maximum(super().null_deviance(null), self.least_deviance(null))

    def samples(self) -> Samples:
        return super().samples() if self.rows is None else Samples(self.weights)

    def subset(self, mask: Array, size: int) -> Self:
        assert self.rows is not None
        weights = shares(self.weights * mask)
        mean = jnp.reshape(_mean(self.rows, weights, None), self.inner.y.shape)
        return self._replace(
            inner=self.inner.with_response(mean.astype(weights.dtype)), weights=weights
        )

    def noise_map(self) -> NoiseMap:
        inner = self.inner.noise_map()
        return NoiseMap.of_sums(
            self.weights,
            inner.width,
            observed=self.rows,
            entangled=inner.entangled,
        )

    def deviation_gradient(self, expected: Loss) -> Array:
        if not isinstance(expected, ExponentialFamily) or expected.mean.shape != self.mean.shape:
            raise ValueError("the expected loss must be loss.with_mean(expected statistics)")
        return self.arrangement.transpose(self.inner.deviation_gradient(expected.inner))

    def growth(self, theta_star: Array, ord: float = jnp.inf) -> tuple[Array, Array]:
        return self.inner.growth(self.arrangement(theta_star), ord)


@jax.jit
def _at_start(loss: Loss) -> Array:
    return loss(loss.start())


def _mean(statistics: Numeric, weights: Numeric, family: Family | None) -> Numeric:
    """The weighted mean of valid statistics; NaN for traced ones that are not valid."""
    requirements = list(_requirements(statistics, weights, family))
    enforce(*requirements)
    traced = is_traced((statistics, weights))
    xp: Any = jnp if traced else np
    # Measured from one of its own values, a constant statistic has an exact mean, so that
    # one on the boundary of the support stays there.
    rows = xp.moveaxis(xp.asarray(statistics), 0, -1)
    anchor = rows[..., xp.argmax(weights)].astype(float)
    mean = anchor + xp.sum((rows - anchor[..., None]) * weights, axis=-1)
    mean = xp.asarray(mean if family is None else xp.clip(mean, *family.support))
    return jnp.where(satisfied(requirements), mean, jnp.nan) if traced else mean


def _requirements(
    statistics: Numeric, weights: Numeric, family: Family | None
) -> Iterator[Requirement]:
    if family is None:
        yield finite("statistics", statistics)
    else:
        yield from family.conditions(statistics, "statistics")
    yield nonnegative("weights", weights)
