"""Primal-dual splitting, for `R(θ) = Σₖ aₖ gₖ(Kₖθ)` when only each gₖ has a direct prox.

Terms whose proxes compose exactly form a chain. Each other term has a dual variable uₖ, and

    θ = chain's prox of (v − step Σₖ Kₖᵀuₖ),

where the uₖ maximize the dual by accelerated ascent. They are the memory that a solver hands
from one call to the next, so that near the end a call needs only a few steps.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxcons.accelerated import Curvature, Effort, accelerate
from jaxcons.arrays import as_float, inner, machine_eps, ratio, varying_like
from jaxcons.regularizers.allotment import Share, allot, fenchel_young
from jaxcons.regularizers.base import Feature, Norm, Regularizer, Summand, compiled
from jaxcons.regularizers.implicit_prox import implicit_prox
from jaxcons.regularizers.maps import LinearMap
from jaxcons.saddle import Block, Saddle, Variables
from jaxcons.tangents import without_derivative

THOROUGH = Effort(reduction=0.0, max_steps=50_000)
FOR_A_STEP = Effort(reduction=0.1, max_steps=1000)
FOR_A_GAP = Effort(reduction=0.01, max_steps=1000)
FOR_A_DERIVATIVE = Effort(reduction=0.0, max_steps=5000)
_FOR_A_LEVEL, _MAX_LEVELS = Effort(reduction=1e-2, max_steps=1000), 60
_ANCHOR = 1e-3
_FIXED_SIGNS = (
    "bounds of 0 or infinity that are known when a Box is built stand for signs, and beside this "
    "penalty have no derivative; build the Box inside the function that is differentiated"
)


def exact_chain(
    summands: Sequence[Summand], features: Feature = ~Feature.NONE
) -> tuple[list[Summand], list[Summand]]:
    """The terms whose proxes, in this order, make the prox of their sum; and the other terms."""
    chain: list[Summand] = []
    others = []
    for new in sorted(summands, key=_claim_on_the_chain, reverse=True):
        places = (
            place
            for place in range(len(chain) + 1)
            if all(old.term.reads & new.term.keeps & features for old in chain[:place])
            and all(new.term.reads & old.term.keeps & features for old in chain[place:])
        )
        if (place := next(places, None)) is None:
            others.append(new)
        else:
            chain.insert(place, new)
    return chain, others


def _claim_on_the_chain(summand: Summand) -> tuple[bool, ...]:
    # Only the chain meets a constraint exactly, and a term that declares nothing may hide one.
    term = summand.term
    silent = not (term.reads or term.keeps or isinstance(term, Norm))
    return term.constrained, silent, bool(term.keeps)


class _Landing(NamedTuple):
    params: Array
    memory: Array | None
    pulls: list[Array]  #: What each term of the chain took away from v.


class _Level(NamedTuple):
    lower: Array
    upper: Array
    anchor: Array
    memory: Array | None
    patience: Array


class Splitting:
    """The terms of a regularizer, arranged for parameters shaped like `like`."""

    def __init__(self, regularizer: Regularizer, like: Array) -> None:
        summands = [
            Summand(jnp.asarray(a, like.dtype), piece)
            for a, term in regularizer.summands()
            for piece in term.pieces(like)
        ]
        self.chain, others = exact_chain([s for s in summands if s.term.has_direct_prox])
        self.dualized = others + [s for s in summands if not s.term.has_direct_prox]
        self.compositions = [
            (term, LinearMap()) if term.has_direct_prox else term.composition(like)
            for _, term in self.dualized
        ]
        self.images = [jnp.zeros_like(linear(like)) for _, linear in self.compositions]
        self._zeros, self._split = ravel_pytree(self.images)

    def blank_memory(self) -> Array | None:
        return self._zeros if self.dualized else None

    def prox(self, v: Array, step: Array, memory: Array | None, effort: Effort) -> _Landing:
        """Ascend the dual from `memory`, and give the θ that goes with where that ends."""
        if memory is None:
            return self._through_chain(v, step)

        def land(duals: Array) -> _Landing:
            pairs = zip(self.compositions, self._split(duals), strict=True)
            return self._through_chain(v - sum(pair[1].transpose(u) for pair, u in pairs), step)

        def gradient(duals: Array) -> Array:
            params = land(duals).params
            return -_join([linear(params) for _, linear in self.compositions])

        def conjugate_prox(duals: Array, rate: Array, *unused: Array) -> tuple[Array, Array]:
            # By Moreau's identity. The primal side is kept, for its exact zeros.
            images = []
            for (a, _), (g, _), u, r in zip(
                self.dualized, self.compositions, self._split(duals), self._split(rate), strict=True
            ):
                r = r if Feature.ENTRIES in g.reads else r.ravel()[0]
                images.append(r * g.prox(u / r, a * step / r))
            return duals - _join(images), _join(images)

        metric = len(self.dualized) * _join(
            [
                (jnp.zeros_like(image).T + linear.curvature()).T.astype(v.dtype)
                for image, (_, linear) in zip(self.images, self.compositions, strict=True)
            ]
        )
        start = step * memory
        end = accelerate(
            gradient,
            conjugate_prox,
            start,
            gradient(start),
            metric,
            effort,
            curvature=Curvature.BOUNDED if self.chain else Curvature.CONSTANT,
            memory=jnp.ones_like(start),
            noise=rounding_of_a_step(v, land(start).params),
        )
        landing = land(end.params)
        params = landing.params
        # θ only nears the zeros and ties that each term's own prox has found. Make them exact.
        for (_, term), image in zip(self.dualized, self._split(end.memory), strict=True):
            g, linear = term.composition(v)
            if Feature.SIGNS in g.keeps:
                params = linear.settle(
                    params, (linear(image) if term.has_direct_prox else image) == 0
                )
        for _, term in self.chain:
            params = term.feasible(params)
        return _Landing(params, jnp.where(step > 0, ratio(end.params, step), memory), landing.pulls)

    def shares(
        self, params: Array, z: Array, lam: Array, landing: _Landing, t: Array
    ) -> tuple[list[Share], Array]:
        """z, shared out among the terms as a prox with step `t λ` suggests."""
        shares = [
            Share.of(term, lam * a, params).taking(pull / t)
            for (a, term), pull in zip(self.chain, landing.pulls, strict=True)
        ]
        for (a, term), dual in zip(self.dualized, self._duals(landing), strict=True):
            share = Share.of(term, lam * a, params)
            shares.append((share.taking if term.has_direct_prox else share.holding)(lam * dual))
        return allot(z, shares)

    def saddle(self, lam: Array, step: Array) -> Saddle:
        """The chain as the primal block, and a dual block for each other term."""
        # A constraint that acts before another term relies on its bounds being what they are.
        self.chain[:-1] = [
            Summand(a, without_derivative(term, _FIXED_SIGNS) if term.constrained else term)
            for a, term in self.chain[:-1]
        ]

        def locate(params: Array, pull: Array, memory: Any) -> Variables:
            if not self.dualized:
                return [params]
            memory = self.blank_memory() if memory is None else memory
            landing = self.prox(params + step * pull, lam * step, memory, FOR_A_DERIVATIVE)
            return [params, *(lam * dual for dual in self._duals(landing))]

        chain = Block(
            lambda params: sum(term.times(lam * a, params) for a, term in self.chain),
            lambda v, step: self._through_chain(v, lam * step).params,
            step,
        )
        saddle = Saddle([chain], locate)
        for (a, _), (g, linear), image in zip(
            self.dualized, self.compositions, self.images, strict=True
        ):
            reach = step * jnp.max(linear.curvature()).astype(step.dtype)
            # Whatever g is made of, its own prox stands for it.
            (block,) = Regularizer.saddle(g, image, lam * a, reach).blocks
            saddle = saddle.with_dual(block._replace(dual=True), partial(_of_first, linear))
        return saddle

    def _through_chain(self, v: Array, step: Array) -> _Landing:
        pulls: list[Array] = []
        for a, term in self.chain:
            landed = term.prox(v, a * step)
            pull = v - landed
            for k, (b, earlier) in enumerate(self.chain[: len(pulls)]):
                if Feature.ENTRIES in term.keeps & earlier.reads:
                    # Clipping moves an entry to where an earlier term has another slope.
                    slope = jnp.where(landed != v, b * step * jax.grad(earlier)(landed), pulls[k])
                    pull, pulls[k] = pull + pulls[k] - slope, slope
            pulls.append(pull)
            v = landed
        return _Landing(v, None, pulls)

    def _duals(self, landing: _Landing) -> list[Array]:
        return [] if landing.memory is None else self._split(landing.memory)


def _of_first(linear: LinearMap, variables: Variables) -> Array:
    return linear(variables[0])


def _prox_by_splitting(regularizer: Regularizer, v: Array, step: Array, tol: Array) -> Array:
    splitting = Splitting(regularizer, v)
    return splitting.prox(v, step, splitting.blank_memory(), THOROUGH._replace(reduction=tol))[0]


def _join(arrays: list[Array]) -> Array:
    return ravel_pytree(arrays)[0]


class Composite(Regularizer):
    """A regularizer that gets its prox and its gap from its `summands` and their `composition`."""

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike, tol: ArrayLike = 0.0) -> Array:
        """The prox. If it iterates, it stops once its steps have shortened by the factor `tol`."""
        v = as_float(v)
        given = self, v, jnp.asarray(step, v.dtype), jnp.asarray(tol, v.dtype)
        if self.blank_memory(v) is None:
            return _prox_by_splitting(*given)
        return implicit_prox(_prox_by_splitting, *given)

    def saddle(self, like: Array, lam: Array, step: Array) -> Saddle:
        return Splitting(self, like).saddle(lam, step)

    def blank_memory(self, params: Array) -> Array | None:
        return Splitting(self, params).blank_memory()

    def warm_prox(self, v: Array, step: Array, memory: Any, stride: Array) -> tuple[Array, Any]:
        return Splitting(self, v).prox(v, step, memory, FOR_A_STEP._replace(ceiling=stride))[:2]

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array] | None:
        return self._fenchel_young(params, z, lam, self.blank_memory(params), THOROUGH)

    def warm_fenchel_young(
        self, params: Array, z: Array, lam: Array, memory: Any
    ) -> tuple[Array, Array] | None:
        return self._fenchel_young(params, z, lam, memory, FOR_A_GAP)

    def zero_level(self, z: Array) -> Array:
        """An upper bound, which stops falling when a lower bound meets it.

        Any θ shows that the level is at least `<z, θ> / R(θ)`. Taking θ to be the prox of z at
        that level is Newton's method, and each prox shares z out in a way that bounds the level.
        That θ would shrink to nothing, so a little of the last one is added to z as an anchor.
        """
        origin = jnp.zeros_like(z)
        tangent, one = self.tangent(origin), jnp.ones((), z.dtype)
        splitting, accuracy = Splitting(tangent, z), machine_eps(z) ** 0.5

        def witness(params: Array) -> tuple[Array, Array]:
            params = params if tangent.constrained else params - tangent.ignored(params)
            return params, ratio(inner(z, params), tangent(params))

        def refine(state: _Level) -> _Level:
            landing = splitting.prox(z + state.anchor, state.lower, state.memory, _FOR_A_LEVEL)
            shares, sound = splitting.shares(origin, z, state.lower, landing, one)
            # How far the shares must shrink to fit a much smaller λ tells the λ that they need.
            shares = [share._replace(weight=share.weight * accuracy) for share in shares]
            shrink, _ = fenchel_young(origin, shares, sound) or (0 * one, None)
            upper = jnp.fmin(state.upper, ratio(state.lower * accuracy, shrink, jnp.inf))
            penalized, lower = witness(landing.params)
            lower = jnp.maximum(state.lower, lower)
            idle = (upper >= state.upper * (1 - accuracy)) & (lower <= state.lower * (1 + 1e-3))
            patience = state.patience - jnp.where(idle, _MAX_LEVELS // 4, 1)
            anchor = _ANCHOR * penalized / natural_step(penalized, z)
            return _Level(lower, upper, anchor, landing.memory, patience)

        lower = witness(tangent.feasible(z))[1]
        start = _Level(
            lower, jnp.inf * one, origin, splitting.blank_memory(), jnp.array(_MAX_LEVELS)
        )
        return lax.while_loop(
            lambda state: (state.upper > state.lower * (1 + accuracy)) & (state.patience > 0),
            refine,
            varying_like(start, lower),
        ).upper

    def _fenchel_young(
        self, params: Array, z: Array, lam: Array, memory: Any, effort: Effort
    ) -> tuple[Array, Array] | None:
        # At the optimum, the prox of θ + t z is θ for any t. This t keeps the digits of both.
        splitting, t = Splitting(self, params), natural_step(params, z)
        landing = splitting.prox(params + t * z, t * lam, memory, effort)
        return fenchel_young(params, *splitting.shares(params, z, lam, landing, t))


class CompositeNorm(Composite, Norm):
    """A `Composite` that is a norm, or a seminorm."""

    @compiled
    def dual(self, w: ArrayLike) -> Array:
        """An upper bound on the dual norm, and usually right to six digits in float64."""
        return self.zero_level(as_float(w))


def rounding_of_a_step(v: Array, landed: Array) -> Array:
    """The squared length below which a step from v, by way of a prox, is rounding."""
    return (16 * machine_eps(v)) ** 2 * jnp.maximum(inner(v, v), inner(landed, landed))


def natural_step(params: Array, z: Array) -> Array:
    """The t that makes `t z` as large as θ, or as large as 1 if θ is zero."""
    size = jnp.abs(params).max()
    return ratio(jnp.where(size > 0, size, 1), jnp.abs(z).max(), 1)
