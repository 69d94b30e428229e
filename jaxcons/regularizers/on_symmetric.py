"""Any regularizer, for a θ that is a symmetric matrix and whose diagonal may go unpenalized.

R sees a matrix x from an affine set: symmetric, and with a fixed diagonal if that is free.
Multipliers u, orthogonal to the set, hold R's own prox on it, and `(λR)*(z + u)` bounds the
conjugate. They stay zero for an R that treats an entry like its mirror image and keeps zeros.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcons.accelerated import Curvature, Effort, accelerate
from jaxcons.arrays import as_float, inner, level, machine_eps, ratio, symmetrized, varying_like
from jaxcons.control import when
from jaxcons.pytree import static
from jaxcons.regularizers.base import Regularizer, compiled
from jaxcons.regularizers.separable import Separable
from jaxcons.regularizers.splitting import (
    FOR_A_DERIVATIVE,
    FOR_A_GAP,
    FOR_A_STEP,
    THOROUGH,
    natural_step,
    rounding_of_a_step,
)
from jaxcons.requirements import Requirement
from jaxcons.saddle import Block, Saddle, Variables

_MAX_LEVELS = 40


class _Memory(NamedTuple):
    multipliers: Array  #: For a step of 1.
    term: Any


def on_symmetric(term: Regularizer, free_diagonal: bool) -> "OnSymmetric":
    """R on symmetric matrices, in the class that declares all that it allows."""
    term = term.mirrored()
    if isinstance(term, Separable):
        return SeparableOnSymmetric(term, free_diagonal)
    return OnSymmetric(term, free_diagonal)


class OnSymmetric(Regularizer):
    """`R(θ)` for a symmetric θ. A free diagonal is shown to R as zeros."""

    term: Regularizer
    free_diagonal: bool = static()

    def requirements(self) -> Iterator[Requirement]:
        return self.term.requirements()

    def __call__(self, params: ArrayLike) -> Array:
        return self.term(self._seen(as_float(params)))

    def times(self, lam: Array, params: Array) -> Array:
        return self.term.times(lam, self._seen(params))

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        v, step = as_float(v), as_float(step)
        return self._prox(v, step, self.blank_memory(v), THOROUGH._replace(ceiling=0.0))[0]

    def blank_memory(self, params: Array) -> _Memory:
        return _Memory(jnp.zeros_like(params), self.term.blank_memory(params))

    def warm_prox(self, v: Array, step: Array, memory: Any, stride: Array) -> tuple[Array, Any]:
        return self._prox(v, step, memory, FOR_A_STEP._replace(ceiling=stride))

    def l1_weights(self, params: Array) -> Array | None:
        weights = self.term.l1_weights(params)
        return None if weights is None else self._seen(weights)

    def free(self, params: Array) -> Array:
        free = self.term.free(params)
        if free is None:
            return self._hidden(params)
        if self.free_diagonal:
            # The zeros on the diagonal anchor what is tied to them.
            free &= self.term.untied(params)
        return (free & free.T) | self._hidden(params)

    def tied(self, values: Array) -> Array:
        return values if self.free_diagonal else self.term.tied(self.term.tied(values).T)

    @property
    def constrained(self) -> bool:
        return self.term.constrained

    def feasible(self, params: Array) -> Array:
        params = symmetrized(params)
        inside = self.term.feasible(self.term.feasible(params).T)
        return jnp.where(self._hidden(params), params, inside)

    def on_boundary(self, params: Array) -> Array:
        held = self.term.on_boundary(params)
        return (held | held.T) & ~self._hidden(params)

    def tangent(self, params: Array) -> "OnSymmetric":
        return on_symmetric(self.term.tangent(self._seen(params)), self.free_diagonal)

    def zero_level(self, z: Array) -> Array:
        """An upper bound, which falls until it meets the lower bound that a prox gives."""
        tangent, accuracy = self.tangent(jnp.zeros_like(z)), machine_eps(z) ** 0.5

        def refine(state: tuple[Array, Array, Any, Array]) -> tuple[Array, Array, Any, Array]:
            lower, upper, memory, count = state
            landed, memory = tangent._prox(z, lower, memory, THOROUGH._replace(max_steps=200))
            pull = tangent._pull(z, lower * memory.multipliers)
            lower = jnp.maximum(lower, ratio(inner(z, landed), tangent(landed)))
            return lower, jnp.fmin(upper, tangent.term.zero_level(pull)), memory, count + 1

        zero = jnp.zeros((), z.dtype)
        first = zero, zero + jnp.inf, tangent.blank_memory(z), jnp.array(0)
        return lax.while_loop(
            lambda state: (state[1] > state[0] * (1 + accuracy)) & (state[3] < _MAX_LEVELS),
            refine,
            varying_like(first, z),
        )[1]

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array] | None:
        return self.warm_fenchel_young(params, z, lam, self.blank_memory(params))

    def warm_fenchel_young(
        self, params: Array, z: Array, lam: Array, memory: Any
    ) -> tuple[Array, Array] | None:
        seen, t = self._seen(params), natural_step(params, z)
        _, memory = self._prox(params + t * z, t * lam, memory, FOR_A_GAP._replace(ceiling=0.0))
        pull = self._pull(z, lam * memory.multipliers)
        halves = self.term.warm_fenchel_young(seen, pull, lam, memory.term)
        if halves is None:
            return None
        # No λ holds back a pull on the free diagonal.
        sound = ~jnp.any(self._hidden(z) & (z != 0))
        return halves[0] * sound, jnp.where(sound, halves[1], self.times(lam, params))

    @property
    def convex(self) -> bool:
        return self.term.convex

    def convex_model(self, params: Array, pull: Array, progress: ArrayLike) -> Regularizer:
        pull = jnp.where(self._hidden(pull), 0, pull)
        model = self.term.convex_model(self._seen(params), pull, progress)
        return on_symmetric(model, self.free_diagonal)

    def saddle(self, like: Array, lam: Array, step: Array) -> Saddle:
        """The term's blocks, then a free diagonal, then the multipliers."""
        of_term, hidden = self.term.saddle(like, lam, step), self._hidden(like)
        count = len(of_term.blocks)

        def locate(params: Array, pull: Array, memory: Any) -> Variables:
            effort = FOR_A_DERIVATIVE._replace(ceiling=0.0)
            memory = self._prox(params + step * pull, lam * step, memory, effort)[1]
            held = lam * memory.multipliers
            own = of_term.locate(self._seen(params), jnp.where(hidden, 0, pull) + held, memory.term)
            return [*own, jnp.diagonal(params), held]

        def params(x: Variables) -> Array:
            matrix = of_term.params(x)
            return jnp.where(hidden, x[count], symmetrized(matrix))

        diagonal = Block.free(jnp.diagonal(jnp.broadcast_to(step, like.shape)))
        saddle = Saddle([*of_term.blocks, diagonal], locate, params, of_term.coupling)
        return saddle.with_dual(
            Block.multiplier(step), lambda x: self._seen(of_term.params(x)) - of_term.params(x)
        )

    def remainder(self, params: Array) -> Array:
        return self.term.remainder(self._seen(params))

    def _prox(
        self, v: Array, step: Array, memory: _Memory, effort: Effort
    ) -> tuple[Array, _Memory]:
        seen, stride = self._seen(v), jnp.asarray(effort.ceiling, v.dtype)

        def mend(u: Array, _: Array, state: tuple[Array, Any], *unused: Array) -> tuple[Array, Any]:
            landed, inner_memory = self.term.warm_prox(seen + u, step, state[1], stride)
            return u - (landed - self._seen(landed)), (landed, inner_memory)

        def iterate() -> tuple[Array, Any]:
            end = accelerate(
                jnp.zeros_like,
                mend,
                start,
                jnp.zeros_like(start),
                jnp.ones((), v.dtype),
                effort._replace(ceiling=jnp.where(stride > 0, stride, jnp.inf)),
                curvature=Curvature.BOUNDED,
                memory=state,
                noise=noise,
            )
            landed = end.memory[0]
            # A zero is exact, and its mirror image only nears zero.
            return end.params, (jnp.where(landed.T == 0, 0, landed), end.memory[1])

        start, noise = step * memory.multipliers, rounding_of_a_step(seen, seen)
        mended, state = mend(start, step, (v, memory.term))
        astray = inner(mended - start, mended - start) > noise
        u, (landed, inner_memory) = when(astray, iterate, (start, state))
        multipliers = jnp.where(step > 0, ratio(u, step), memory.multipliers)
        params = self.feasible(jnp.where(self._hidden(v), v, landed))
        return params, _Memory(multipliers, inner_memory)

    def _pull(self, z: Array, multipliers: Array) -> Array:
        """`z + u`, with u mended so that nothing pulls along a direction that R ignores."""
        hidden = self._hidden(z)
        pull = jnp.where(hidden, 0, symmetrized(z)) + multipliers
        if (free := self.term.free(z)) is None or self.term.constrained:
            return pull
        alone = free & self.term.untied(z)
        moved = jnp.where(alone & (~alone.T | hidden), pull, 0)
        pull += jnp.where(hidden, 0, moved.T) - moved
        return pull - hidden * ratio(
            self.term.ignored(pull), self.term.ignored(hidden * jnp.ones_like(z))
        )

    def _seen(self, params: Array) -> Array:
        blank = self.term.feasible(jnp.zeros_like(params))
        return jnp.where(self._hidden(params), blank, symmetrized(params))

    def _hidden(self, like: Array) -> Array:
        return jnp.eye(len(like), dtype=bool) & self.free_diagonal


class SeparableOnSymmetric(OnSymmetric, Separable):
    """The same, for an R whose prox takes a step per coordinate."""

    term: Separable

    @property
    def smooth_on_face(self) -> bool:
        return self.term.smooth_on_face

    def block_levels(self, z: Array) -> Array:
        levels = self.term.block_levels(jnp.where(self._hidden(z), 0, z))
        return jnp.where(self._hidden(z), level(jnp.abs(z), jnp.zeros_like(z)), levels)

    def block_sums(self, values: Array) -> Array:
        hidden = self._hidden(values)
        return jnp.where(hidden, values, self.term.block_sums(jnp.where(hidden, 0, values)))

    def curvature(self, params: Array) -> Array:
        curvature = self.term.curvature(self._seen(params))
        return jnp.where(self._hidden(params), 0, symmetrized(curvature))

    def face(self, params: Array) -> Array:
        face = self.term.face(self._seen(params))
        return (face & face.T) | self._hidden(params)
