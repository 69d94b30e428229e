"""Checks to run on a regularizer of your own. They need no other solver."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import level
from jaxcons.regularizers import Feature, Norm, Regularizer, Separable
from jaxcons.requirements import expect
from jaxcons.scales import Blocks
from jaxcons.testing.checks import Checks, flat

_SIZES, _STEPS = (0.01, 0.3, 1.0, 5.0), (0.05, 1.0, 4.0)
_SPIKES = 64


def check_regularizer(
    regularizer: Regularizer, shape: Any = 12, *, seed: int = 0, rtol: float = 1e-6
) -> None:
    """Raise an AssertionError that names the first property that fails on generated inputs.

    The inputs are dense, sparse, tied and zero, at several sizes, in float64. The properties:

    - R is not negative, and plain, jitted and vmapped calls agree.
    - `z = (v − prox(v, t)) / t` is a subgradient at the prox; for a nonconvex R, the prox is at
      least as good as v and as zero.
    - For a norm, Hölder's inequality and Moreau's identity: `dual(z) ≤ 1` and `<z, θ> = R(θ)`.
    - Assumption B, `c ≤ R + κ`, and `‖θ‖₁ ≤ l1_factor · c`.
    - What `keeps` and `blocks` declare is so. `reads` is not checked.
    - `fenchel_young` bounds what it should, and vanishes at a subgradient.

    Args:
        regularizer: R.
        shape: the shape of θ, or an array of that shape.
        seed: fixes the inputs.
        rtol: the relative error to allow.

    >>> jc.testing.check_regularizer(reg.KSupport(3), shape=8)
    """
    expect(regularizer, Regularizer, "regularizer", "regularizers.L1()")
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        checks = _Checks(regularizer, _inputs(rng, getattr(shape, "shape", None) or shape), rtol)
        checks.value()
        checks.prox(rng)
        if isinstance(regularizer, Norm):
            checks.dual(regularizer)
        if regularizer.scale is not None:
            checks.scale(regularizer.scale)
        checks.keeps()
        checks.fenchel_young()


def _inputs(rng: np.random.Generator, shape: Any) -> np.ndarray:
    dense, sparse, tied = (rng.standard_normal(shape) for _ in range(3))
    kinds = [dense, sparse * (rng.random(shape) < 0.3), tied.round(), np.abs(dense)]
    return np.array([0 * dense, *(size * kind for size in _SIZES for kind in kinds)])


def _each(function: Callable[..., Any], *arrays: Any) -> Any:
    return jax.device_get(jax.jit(jax.vmap(function))(*arrays))


class _Checks(Checks):
    """Each row of `landed` is the prox of that row of `v`, with that one of `steps`."""

    def __init__(self, regularizer: Regularizer, inputs: np.ndarray, rtol: float) -> None:
        super().__init__(repr(regularizer), rtol)
        self.regularizer = regularizer
        self.v, self.steps = np.tile(inputs.T, len(_STEPS)).T, np.repeat(_STEPS, len(inputs))
        self.landed = _each(regularizer.prox, self.v, self.steps)
        self.require(self.landed.shape == self.v.shape, "the prox must keep the shape of v")
        self.z = ((self.v - self.landed).T / self.steps).T
        if not regularizer.constrained:
            # Rounding must not pass for a pull along a direction that R ignores.
            ignored = _each(regularizer.ignored, self.z)
            self.z -= np.where(np.abs(ignored) < rtol, ignored, 0)
        count = inputs[0].size
        places = np.unique(np.linspace(0, count - 1, _SPIKES).round())
        self.spikes = (places[:, None] == np.arange(count)).reshape(-1, *inputs.shape[1:]) * 1.0
        self.values_of = jax.jit(jax.vmap(regularizer))
        self.values, self.at_v = (np.asarray(self.values_of(x)) for x in (self.landed, self.v))

    def value(self) -> None:
        self.require(self.values.ndim == 1, "R must be one number")
        self.require(np.isfinite(self.landed), "the prox must be finite")
        self.require(np.isfinite(self.values), "R must be finite at a prox")
        self.require((self.values >= 0) & (self.at_v >= 0), "R must not be negative")
        landed = self.regularizer.prox(jnp.asarray(self.v[-1]), self.steps[-1])
        for plain, batched in [(landed, self.landed), (self.regularizer(landed), self.values)]:
            same = np.allclose(plain, batched[-1], rtol=self.rtol, atol=self.rtol)
            self.require(same, "a plain call must agree with jit and vmap")

    def prox(self, rng: np.random.Generator) -> None:
        if not self.regularizer.convex:
            cost = np.sum(flat(self.z) ** 2, axis=1) * self.steps / 2 + self.values
            at_zero = np.sum(flat(self.v) ** 2, axis=1) / 2 / self.steps + self.at_v[0]
            self.at_most(cost, np.minimum(self.at_v, at_zero), "the prox must beat v and zero")
            return
        self.subgradient(self.landed, self.z, rng, "the prox must minimize its objective")
        if isinstance(self.regularizer, Separable):
            steps = 10 ** rng.uniform(-2, 1, self.v.shape)
            landed = _each(self.regularizer.prox, self.v, steps)
            claim = "the prox must minimize its objective with a step per coordinate"
            self.subgradient(landed, (self.v - landed) / steps, rng, claim)

    def subgradient(self, at: np.ndarray, z: np.ndarray, rng: Any, claim: str) -> None:
        """`R(y) ≥ R(θ) + <z, y − θ>`, for y both far from θ and near it."""
        values, size = np.asarray(self.values_of(at)), np.sum(np.abs(flat(z * at)), axis=1)
        for target in (0 * at, 2 * at, at + z, self.v, rng.permutation(self.landed)):
            for share in (1, 0.1, 0.01):
                rise = share * np.sum(flat(z * (target - at)), axis=1)
                moved = np.asarray(self.values_of(at + share * (target - at)))
                self.at_most(values + rise, moved, claim, size)

    def dual(self, norm: Norm) -> None:
        doubled = np.asarray(self.values_of(-2 * self.v))
        self.at_most(np.abs(doubled - 2 * self.at_v), 0, "R(−2θ) must be 2 R(θ)", doubled)
        # Spikes show a dual that overlooks a coordinate, which dense inputs may not.
        ws = np.concatenate([self.z, self.spikes])
        duals, at_spikes = np.split(_each(norm.dual, ws), [len(self.z)])
        sizes = np.asarray(self.values_of(self.spikes))
        self.at_most(1, at_spikes * (sizes + 1e-100), "<w, θ> must be at most dual(w) R(θ)")
        self.at_most(duals, 1, "Moreau's identity: v less its prox must lie in the dual ball")
        products = flat(self.z) @ flat(self.landed).T
        error = np.abs(np.diagonal(products) - self.values)
        self.at_most(error, 0, "Moreau's identity: <z, θ> must be R(θ)", self.at_v)
        self.at_most(products, np.outer(duals, self.values), "<w, θ> must be at most dual(w) R(θ)")

    def keeps(self) -> None:
        v, landed, kept = flat(self.v), flat(self.landed), self.regularizer.keeps
        if Feature.SIGNS in kept:
            self.at_most(np.abs(landed), np.sign(v) * landed, "the prox must keep signs")
        if Feature.ORDER in kept:
            order = np.argsort(v, axis=1)
            rises, then = (np.diff(np.take_along_axis(x, order, 1)) for x in (v, landed))
            self.at_most(np.abs(then), np.sign(rises) * then, "the prox must keep the order")
        if Feature.DIRECTION in kept:
            lengths = np.linalg.norm(v, axis=1) * np.linalg.norm(landed, axis=1)
            self.at_most(lengths, np.sum(v * landed, axis=1), "the prox must keep the direction")
        if Feature.ENTRIES in kept:
            first, *_, last = np.split(landed, len(_STEPS))
            self.at_most(np.abs(first - last), 0, "the prox must clip, whatever the step")

    def scale(self, scale: Norm) -> None:
        points, kappa = np.concatenate([self.v, self.landed]), np.asarray(self.regularizer.kappa)
        sizes = _each(scale, points)
        self.at_most(sizes, np.r_[self.at_v, self.values] + kappa, "Assumption B: c ≤ R + κ")
        factor = float(scale.l1_factor(jnp.asarray(points[0])))
        if factor < np.inf:
            lengths = np.abs(flat(points)).sum(axis=1)
            self.at_most(lengths, factor * sizes, "‖θ‖₁ must be at most l1_factor · c")
        if (blocks := scale.blocks(jnp.asarray(points[0]))) is not None:
            ws = np.concatenate([self.v, self.spikes])
            levels = [level(_block_sizes(ws, block), block.weights) for block in blocks]
            bound = np.concatenate(levels, axis=1).max(axis=1)
            self.at_most(_each(scale.dual, ws), bound, "`blocks` must bound the dual of c")

    def fenchel_young(self) -> None:
        def term(params: Array, z: Array) -> Any:
            return self.regularizer.fenchel_young(params, z, jnp.ones(()))

        count, each = len(self.z), partial(_each, term, np.concatenate([self.landed] * 2))
        # At a subgradient, and at a z that is not one and may have to be shrunk.
        z = np.concatenate([self.z, 1.5 * self.z[::-1]])
        if not self.regularizer.convex or (found := each(z)) is None:
            return
        (shrink, terms), at, values = (
            found,
            np.r_[self.landed, self.landed],
            np.tile(self.values, 2),
        )
        self.require((shrink >= 0) & (shrink <= 1), "fenchel_young must shrink by 0 to 1")
        size = values + np.sum(np.abs(flat(z * at)), axis=1)
        pulls = shrink[:, None] * flat(z)
        conjugate = np.max(pulls @ flat(self.landed).T - self.values, axis=1)
        least = values + conjugate - np.sum(pulls * flat(at), axis=1)
        self.at_most(least, terms, "fenchel_young must be an upper bound", size)
        self.at_most(
            terms[:count],
            0,
            "fenchel_young must vanish at a subgradient",
            size[:count] + self.at_v.clip(max=1),
        )


def _block_sizes(ws: np.ndarray, block: Blocks) -> Any:
    """For each w, the size of each block in the form that it declares."""
    if block.form == "spectral":
        return np.linalg.norm(ws, 2, axis=(1, 2))[:, None]
    entries = np.sort(np.abs(flat(ws)[:, block.indices]), axis=2)[..., -(block.largest or 0) :]
    if block.form == "l1":
        return entries.sum(axis=2) / block.indices.shape[1] ** 0.5
    return np.linalg.norm(entries, axis=2)
