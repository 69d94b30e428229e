"""Checks to run on a loss of your own. They need no other solver."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.losses.base import Domain, Loss
from jaxcons.requirements import expect
from jaxcons.testing.checks import Checks, flat

_SIZES = np.tile([0.03, 0.3, 1.0, 1.0], 4)
_DIFFERENCE_STEPS = 10.0 ** -np.arange(2, 8)
_SHRINKS = (1.0, 0.9, 0.5, 0.0)
_HALVINGS, _DESCENT_STEPS = 200, 100
_ROUNDING = 64 * np.finfo(float).eps


def check_loss(loss: Loss, *, seed: int = 0, rtol: float = 1e-6) -> None:
    """Raise an AssertionError that names the first property that fails near `loss.start()`.

    The points lie inside the loss's domain, and all is computed in float64. The properties:

    - The loss is one finite number at the start, and survives being rebuilt as a pytree.
    - Plain, jitted and vmapped calls agree, and so do `evaluate`, `null_point` and `value_at`.
    - The intercept that `evaluate` gives is the best one.
    - The gradient matches finite differences; at most points, if the loss is not `smooth`.
    - The loss is convex, if it says that it is.
    - `hessian` is symmetric and matches finite differences of the gradient. For a loss that
      is not convex, a positive semidefinite stand-in will do.
    - A loss that says it is `quadratic` has one Hessian.
    - A gap from `duality` is never below the suboptimality, for any regularizer.

    Args:
        loss: `L_n`, with its data.
        seed: fixes the points.
        rtol: the relative error to allow.

    >>> jc.testing.check_loss(losses.Custom(lambda theta: jnp.cosh(theta), 0.5, convex=True))
    """
    expect(loss, Loss, "loss", "losses.GLM(X, y)")
    with jax.enable_x64(True), np.errstate(all="ignore"):
        checks = _Checks(loss, np.random.default_rng(seed), rtol)
        checks.agreement()
        if loss.intercept:
            checks.intercept()
        checks.gradient()
        if loss.convex:
            checks.convexity()
        if loss.smooth:
            checks.hessian()
        if checks.loss.duality() is not None:
            checks.duality()


class _Probe(NamedTuple):
    """All that a loss says at a point, or at each of a batch."""

    called: Any
    value_at: Any
    value: Any
    intercept: Any
    gradient: Any


@jax.jit
def _probe(loss: Loss, points: Array, shifts: Array) -> _Probe:
    def at(params: Array, shift: Array) -> _Probe:
        point = loss.evaluate(params)
        called = _call(loss, params, point.intercept + shift)
        return _Probe(called, loss.value_at(point), point.value, point.intercept, point.gradient)

    return jax.vmap(at)(points, shifts)


@jax.jit
def _at_null(loss: Loss) -> tuple[Array, ...]:
    null = loss.null_point()
    diagonal = loss.hessian(null).diagonal() if loss.smooth else jnp.ones(())
    return null.params, null.value, null.gradient, loss.null_deviance(null), diagonal


@jax.jit
def _bend(loss: Loss, points: Array, directions: Array) -> Array:
    return jax.vmap(lambda at, d: loss.hessian(loss.evaluate(at)) @ d)(points, directions)


@jax.jit
def _duals(loss: Loss, points: Array, directions: Array) -> list[tuple[Array, Array]]:
    """`Xᵀu`, and the Fenchel-Young term at each shrink, for each kind of dual point."""
    duality = loss.duality()
    assert duality is not None

    def at(params: Array, direction: Array) -> list[tuple[Array, Array]]:
        point = loss.evaluate(params)
        duals = duality.quick_dual_point(point), duality.careful_dual_point(point, direction)
        terms = jax.vmap(duality.fenchel_young, (None, None, 0))
        return [(dual.gradient, terms(point, dual, jnp.array(_SHRINKS))) for dual in duals]

    return jax.vmap(at)(points, directions)


def _call(loss: Loss, params: Array, intercept: Array) -> Array:
    return loss(params, intercept) if loss.intercept else loss(params)


def _widened(leaf: Any) -> Any:
    is_float = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)
    return jnp.asarray(np.asarray(leaf, float)) if is_float else leaf


def _times(factors: np.ndarray, arrays: np.ndarray) -> np.ndarray:
    return (factors * arrays.T).T


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return flat(a * b).sum(axis=1)


class _Checks(Checks):
    """`points[i] ± directions[i] / 4` lies between points at which the loss is finite."""

    def __init__(self, loss: Loss, rng: np.random.Generator, rtol: float) -> None:
        super().__init__(type(loss).__name__, rtol)
        self.loss, self.rng = jax.tree.map(_widened, loss), rng
        self.pytree(loss)
        self.start = np.asarray(self.loss.start())
        self.require(self.start.dtype.kind == "f", "start() must be a floating array")
        self.starts = np.broadcast_to(self.start, (len(_SIZES), *self.start.shape))
        try:
            value = jax.eval_shape(_call, self.loss, self.start, 0.0)
            self.require(getattr(value, "shape", None) == (), "the loss must be one number")
            self.at_start = self.probe(self.starts)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise AssertionError(f"{self.subject}: the loss must run under jit and vmap") from error
        self.require(np.isfinite(self.at_start.called), "the loss must be finite at start()")
        self.require(np.isfinite(self.at_start.gradient), "the gradient must be finite at start()")

        *self.null, self.deviance, diagonal = jax.device_get(_at_null(self.loss))
        self.require(0 < self.deviance < np.inf, "null_deviance must be finite and positive")
        self.units = np.sqrt(self.deviance / diagonal / self.start.size)
        self.units = np.where(np.isfinite(self.units) & (self.units > 0), self.units, 1)
        self.diagonal, ends = diagonal, (self.near_start(), self.near_start())
        self.points, self.directions = (self.start + sum(ends)) / 3, ends[0] - ends[1]
        self.at = self.probe(self.points)
        #: What a difference of two values may be off by.
        self.noise = _ROUNDING * np.abs(self.at.called).max() + self.rtol * 1e-3 * self.deviance

    def probe(self, points: np.ndarray, shift: float = 0.0) -> _Probe:
        return jax.device_get(_probe(self.loss, points, np.full(len(points), shift)))

    def feasible(self, points: np.ndarray) -> np.ndarray:
        if Domain.SYMMETRIC in self.loss.domain:
            return (points + points.mT) / 2
        if Domain.SIMPLEX in self.loss.domain:
            return _times(1 / flat(np.abs(points)).sum(axis=1), np.abs(points))
        return points

    def near_start(self) -> np.ndarray:
        """Random points, drawn in until the loss there is finite and not far from the start's."""
        moves = _times(_SIZES, self.units * self.rng.standard_normal(self.starts.shape))
        for _ in range(_HALVINGS):
            points = self.feasible(self.start + moves)
            rise = np.abs(self.probe(points).called - self.at_start.called)
            if np.all(near := rise <= 4 * self.deviance):
                break
            moves = _times(np.where(near, 1, 0.5), moves)
        self.require(near, "the loss must be finite around start()")
        return points

    def close(self, a: Any, b: Any, claim: str, noise: Any) -> None:
        self.require(np.abs(a - b) <= self.rtol * np.abs(a) + noise, claim)

    def pytree(self, loss: Loss) -> None:
        lost = sorted(vars(loss).keys() - vars(self.loss).keys() - {"names"})
        self.require(not lost, f"the loss must be a pytree, so {lost} must be annotated fields")
        numeric = [
            isinstance(leaf, Array | np.ndarray | np.generic | int | float)
            for leaf in jax.tree.leaves(loss)
        ]
        self.require(numeric, "a pytree's leaves must be arrays; declare other fields jc.static()")

    def agreement(self) -> None:
        at, (params, value, gradient) = self.at, self.null
        self.require(np.isfinite(at.called), "the loss must be finite between finite points")
        for index in (0, -1):
            plain = _call(self.loss, jnp.asarray(self.points[index]), at.intercept[index])
            claim = "a plain call must agree with jit and vmap"
            self.close(np.asarray(plain), at.called[index], claim, self.noise)
        self.close(at.called, at.value_at, "value_at must agree with a call", self.noise)
        rises = at.called - self.at_start.called, at.value - self.at_start.value
        self.close(*rises, "evaluate must agree with a call, up to a constant", self.noise)
        claim = "null_point must be evaluate(start())"
        self.close(params, self.start, claim, 0)
        self.close(value, self.at_start.value[0], claim, self.noise)
        self.close(self.units * gradient, self.units * self.at_start.gradient[0], claim, self.noise)

    def intercept(self) -> None:
        for size in 10.0 ** np.arange(-6, 7, 2):
            for shift in (-size, size):
                lower = self.probe(self.points, shift).called < self.at.called - self.noise
                self.require(~lower, "evaluate must give the best intercept")

    def matches_differences(self, claimed: np.ndarray, measure: Any) -> np.ndarray:
        """Where `claimed` is the derivative of `measure(probe)` along the directions.

        Some steps are spoilt by curvature and some by rounding, so any one of them may show it.
        """
        matches, size = np.zeros(claimed.shape, bool), np.abs(claimed) + np.abs(claimed).mean()
        for step in _DIFFERENCE_STEPS:
            ahead, behind = (
                measure(self.probe(self.points + h * self.directions)) for h in (step, -step)
            )
            # A step at which rounding would excuse anything shows nothing.
            noise = _ROUNDING * np.abs(ahead) / max(step, _DIFFERENCE_STEPS[1])
            matches |= np.abs((ahead - behind) / (2 * step) - claimed) <= self.rtol * size + noise
        return matches

    def gradient(self) -> None:
        slopes = _dot(self.at.gradient, self.directions)
        matches = self.matches_differences(slopes, lambda at: at.value)
        excused = not self.loss.smooth and matches.mean() >= 0.75
        self.require(matches | excused, "the gradient must match finite differences")

    def convexity(self) -> None:
        others = np.concatenate([self.points, self.points + self.directions / 4, self.starts[:1]])
        values = np.r_[
            self.at.value,
            self.probe(self.points + self.directions / 4).value,
            self.at_start.value[0],
        ]
        for point, value, gradient in zip(
            self.points, self.at.value, self.at.gradient, strict=True
        ):
            rises = _dot(gradient, others - point)
            above = values - value >= rises - self.rtol * np.abs(rises) - self.noise
            self.require(above, "the loss must be convex, or declare `convex` False")

    def hessian(self) -> None:
        def bend(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
            return np.asarray(_bend(self.loss, points, directions))

        d, e = self.directions, np.roll(self.directions, 1, axis=0)
        bent = bend(self.points, d)
        across, along = _dot(e, bent), _dot(d, bent)
        noise = self.rtol * _dot(np.abs(e), np.abs(bent)) + self.noise
        self.close(across, _dot(d, bend(self.points, e)), "the Hessian must be symmetric", noise)
        if self.loss.convex or np.any(along < -self.noise):
            for probe, claimed in ((e, across), (d, along)):
                matches = self.matches_differences(
                    claimed, lambda at, x=probe: _dot(x, at.gradient)
                )
                self.require(matches, "the Hessian must match finite differences of the gradient")
        claim = "the Hessian's diagonal must be finite and not negative"
        self.require((self.diagonal >= 0) & (self.diagonal < np.inf), claim)
        frozen = (self.diagonal == 0) & (np.abs(self.at.gradient).max(axis=0) > self.noise)
        self.require(~frozen, "the Hessian's diagonal must not be 0 where there is a gradient")
        if self.loss.quadratic:
            claim = "a loss that declares `quadratic` must have one Hessian"
            self.close(across, _dot(e, bend(self.starts, d)), claim, noise)

    def duality(self) -> None:
        """The term at u is at least the suboptimality of θ for `L_n − <Xᵀu, ·>`.

        That is what makes a gap valid with every regularizer, whose own term covers the rest.
        """
        for pulls, terms in jax.device_get(_duals(self.loss, self.points, self.directions / 8)):
            for shrink, term in zip(_SHRINKS, terms.T, strict=True):
                fall = self.descend(shrink * pulls)
                claim = "the gap from `duality` must not be below the suboptimality"
                # A term that is NaN gives no gap, and so no false one.
                self.require(~(term < (1 - self.rtol) * fall - self.noise), claim)

    def descend(self, tilt: np.ndarray) -> np.ndarray:
        """How far a crude search lowers `L_n − <tilt, ·>` from each point."""
        points, gradient = self.points, self.at.gradient
        fall, rates = np.zeros(len(points)), np.full(len(points), 1 / self.deviance)
        for _ in range(_DESCENT_STEPS):
            trial = self.feasible(points - _times(rates, self.units**2 * (gradient - tilt)))
            at, move = self.probe(trial), trial - self.points
            terms = np.abs(at.value) + _dot(np.abs(tilt), np.abs(move))
            found = self.at.value - at.value + _dot(tilt, move) - _ROUNDING * terms
            better = (
                (found > fall) & np.isfinite(found) & np.isfinite(flat(at.gradient)).all(axis=1)
            )
            points, gradient, fall = (
                np.where(better, new.T, old.T).T
                for new, old in ((trial, points), (at.gradient, gradient), (found, fall))
            )
            rates *= np.where(better, 1.5, 0.4)
        return fall
