"""A function of a norm."""

from collections.abc import Callable, Iterator

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, inner, level, machine_eps, ratio
from jaxcons.regularizers.base import Feature, Lift, Norm, Regularizer, compiled
from jaxcons.regularizers.by_parts import saddle_of_parts
from jaxcons.regularizers.norm_functions import NormFunction, Own
from jaxcons.requirements import Requirement, enforce, expect
from jaxcons.roots import bracket, implicit_root
from jaxcons.saddle import Saddle
from jaxcons.tangents import gated


class OfNorm(Regularizer):
    """`R(θ) = r(‖θ‖)`, with the norm's scale.

    r is `Polynomial(γ)`, `Insensitive(γ)`, `Logistic()`, `Exponential()`, `Entropy()`, or a
    JAX function of your own that is convex, nondecreasing and not negative.

    >>> float(reg.OfNorm(reg.L1(), lambda z: z + z**2)([1.0, -2.0]))
    12.0
    """

    norm: Norm
    r: NormFunction

    def __init__(self, norm: Norm, r: NormFunction | Callable[[Array], Array]) -> None:
        expect(norm, Norm, "norm", "regularizers.L1()")
        if isinstance(r, type) or not callable(r):
            raise ValueError(f"r must be a function, or an instance such as Logistic(), not {r!r}")
        self._assign(norm=norm, r=r if isinstance(r, NormFunction) else Own(r))
        enforce(*self.requirements())

    def requirements(self) -> Iterator[Requirement]:
        yield from self.norm.requirements()
        yield from self.r.requirements()

    def check_shape(self, shape: tuple[int, ...]) -> None:
        self.norm.check_shape(shape)

    def __call__(self, params: ArrayLike) -> Array:
        return self.r(self._size(params))

    def _size(self, params: ArrayLike) -> Array:
        # An overflow is harmless at λ = 0, but zero times its slope would be NaN.
        size = self.norm(params)
        return gated(self.r.slope(lax.stop_gradient(size)) < jnp.inf, size)

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        # It is the norm's own prox, at the step μ that equals `step r′(‖θ‖)` where θ lands.
        v = as_float(v)
        step, eps = jnp.asarray(step, v.dtype), machine_eps(v)

        def equation(mu: Array) -> Array:
            size = self._size(self.norm.prox(v, mu))
            # On a kink of r, what fixes μ is that the norm stays where r's two pieces meet.
            below, above = (size + side * eps**0.5 * lax.stop_gradient(size) for side in (-1, 1))
            on_kink = self.r.slope(below) < (1 - eps**0.25) * self.r.slope(above)
            return jnp.where(on_kink, self.r(below) - self.r(above), mu - self._pull(size, step))

        mu = OfNorm._norm_step(*lax.stop_gradient((self, v, step)))
        return self.norm.prox(v, implicit_root(equation, mu))

    def _norm_step(self, v: Array, step: Array) -> Array:
        def surplus(mu: Array) -> Array:
            return mu - self._pull(self.norm(self.norm.prox(v, mu)), step)

        # Either bound on μ may be infinite: by overflow, or by a pull on a free coordinate.
        penalized = v - self.norm.ignored(v)
        highest = jnp.fmin(self._pull(self.norm(v), step), 2 * self.norm.dual(penalized))
        return bracket(surplus, jnp.zeros_like(highest), highest)[1]

    def _pull(self, size: Array, step: Array) -> Array:
        slope = self.r.slope(size)
        return step * jnp.where((step > 0) | (slope < jnp.inf), slope, 0)

    @property
    def scale(self) -> Norm | None:
        return self.norm.scale

    @property
    def kappa(self) -> ArrayLike:
        return self.r.kappa

    @property
    def keeps(self) -> Feature:
        return self.norm.keeps

    def mirrored(self) -> Regularizer:
        return self._replace(norm=self.norm.mirrored())

    def free(self, params: Array) -> Array | None:
        return self.norm.free(params)

    def tied(self, values: Array) -> Array:
        return self.norm.tied(values)

    def tangent(self, params: Array) -> Regularizer:
        return self.norm * self.r.slope(jnp.zeros((), params.dtype))

    def lifted(self) -> Lift | None:
        lift = self.norm.lifted()
        return lift and lift._replace(on_parts=self._replace(norm=lift.on_parts))

    def saddle(self, like: Array, lam: Array, step: Array) -> Saddle:
        lift = self.lifted()
        return saddle_of_parts(lift, like, lam, step) if lift else super().saddle(like, lam, step)

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array]:
        # The conjugate is `λ r*(‖z‖_* / λ)`.
        size, wanted = self.norm(params), level(self.norm.dual(z), lam)
        slope, conjugate, rounding = self.r.conjugate(wanted, size)
        shrink, penalty = ratio(slope, wanted, 1), self.times(lam, params)
        conjugate = jnp.where(lam > 0, lam * (conjugate + rounding), 0)
        term = jnp.maximum(penalty + conjugate - shrink * inner(z, params), 0)
        return shrink, term + 4 * machine_eps(z) * penalty
