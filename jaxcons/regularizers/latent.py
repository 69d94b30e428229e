"""Groups that may overlap, as a latent norm."""

from typing import Any, NamedTuple, cast

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcons.accelerated import Curvature, accelerate
from jaxcons.arrays import as_float, inner, machine_eps, ratio, varying_like
from jaxcons.regularizers.base import Lift, Regularizer, compiled
from jaxcons.regularizers.implicit_prox import implicit_prox
from jaxcons.regularizers.overlapping import OnCopies
from jaxcons.regularizers.splitting import THOROUGH, natural_step, rounding_of_a_step
from jaxcons.saddle import Blocks, Saddle

_STEPS_BETWEEN_CHECKS, _MAX_CHECKS = 25, 2000


class _Split(NamedTuple):
    parts: Array
    subgradient: Array
    step: Array
    checks: Array
    unsettled: Array


class LatentGroup(OnCopies):
    """`R(θ) = min Σ_G w_G ‖φ_G‖` over parts φ_G, zero outside G, that add up to θ.

    This is the norm of Jacob, Obozinski and Vert (2009). The *support* of a fit is a union of
    groups. The arguments are those of `Group`, but a coordinate may be in several groups; it
    must be in at least one. The value and `prox` iterate, and the value is an upper bound.

    >>> print(f"{reg.LatentGroup([[0, 1], [1, 2]])([3.0, 4.0, 0.0]):.4f}")
    5.0000
    """

    @compiled
    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        best = lax.stop_gradient(self)._best_split(lax.stop_gradient(params))
        # The last term is zero, and has the derivative that the envelope theorem gives.
        return self.disjoint(best.parts) + inner(
            best.subgradient, params - lax.stop_gradient(params)
        )

    @compiled
    def parts(self, params: ArrayLike) -> Array:
        """The φ that attains the minimum: each group's entries, one group after another."""
        return self._best_split(as_float(params)).parts

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike, tol: ArrayLike = 0.0) -> Array:
        return prox_by_parts(self, as_float(v), step, tol)

    def dual(self, w: ArrayLike) -> Array:
        return self.disjoint.dual(self.copies(as_float(w)))

    def free(self, params: Array) -> Array | None:
        free = self.disjoint.free(self.copies(params))
        return None if free is None else self.copies.any(free)

    def lifted(self) -> Lift:
        return Lift(self.disjoint, self.copies, self.parts)

    def saddle(self, like: Array, lam: Array, step: Array) -> Saddle:
        return saddle_of_parts(self.lifted(), like, lam, step)

    def _best_split(self, params: Array) -> _Split:
        """Douglas-Rachford splitting, until a dual value confirms the parts."""
        copies, accuracy = self.copies, machine_eps(params) ** 0.75

        def advance(_: int, state: _Split) -> _Split:
            shrunk = self.disjoint.prox(
                state.parts + state.step * copies(state.subgradient), state.step
            )
            mend = copies.spread(params - copies.transpose(shrunk))
            change = copies.transpose(mend) / counts / state.step
            return state._replace(parts=shrunk + mend, subgradient=state.subgradient + change)

        def check(before: _Split) -> _Split:
            after = lax.fori_loop(0, _STEPS_BETWEEN_CHECKS, advance, before)
            pull = after.subgradient - self.ignored(after.subgradient)
            lower, upper = ratio(inner(pull, params), self.dual(pull)), self.disjoint(after.parts)
            # The step that balances how far the two sides moved, approached ever more slowly.
            moves = after.parts - before.parts, copies(after.subgradient - before.subgradient)
            balance = ratio(jnp.linalg.norm(moves[0]), jnp.linalg.norm(moves[1]), 1) / after.step
            step = after.step * jnp.clip(balance, 0.1, 10) ** (0.5 * 0.98**after.checks)
            unsettled = upper - lower > accuracy * first_value
            return after._replace(step=step, checks=after.checks + 1, unsettled=unsettled)

        counts, parts = copies.transpose(copies(jnp.ones_like(params))), copies.spread(params)
        first_value = self.disjoint(parts)
        step = ratio(inner(parts, parts), first_value, 1)
        start = _Split(parts, jnp.zeros_like(params), step, jnp.array(0), first_value > 0)
        return lax.while_loop(
            lambda state: state.unsettled & (state.checks < _MAX_CHECKS),
            check,
            varying_like(start, first_value),
        )


def prox_by_parts(regularizer: Regularizer, v: Array, step: ArrayLike, tol: ArrayLike) -> Array:
    """The prox of a regularizer that can be `lifted`."""

    def iterate(regularizer: Regularizer, v: Array, step: Array, tol: Array) -> Array:
        lift = cast(Lift, regularizer.lifted())
        return regularizer.feasible(lift.copies.transpose(_prox_parts(lift, v, step, tol)))

    return implicit_prox(iterate, regularizer, v, *(jnp.asarray(x, v.dtype) for x in (step, tol)))


def saddle_of_parts(lift: Lift, like: Array, lam: Array, step: Array) -> Saddle:
    """`Regularizer.saddle`, with the parts as its variables."""
    on_parts, copies, _ = lift
    saddle = on_parts.saddle(copies(like), lam, step)

    def locate(params: Array, pull: Array, memory: Any) -> Blocks:
        t = natural_step(params, pull)
        return saddle.locate(_prox_parts(lift, params + t * pull, t * lam, 0.0), copies(pull), None)

    return saddle._replace(locate=locate, params=lambda x: copies.transpose(saddle.params(x)))


def _prox_parts(lift: Lift, v: Array, step: Array, tol: ArrayLike) -> Array:
    """The parts of the prox: a regression of v on the copies of its coordinates."""
    on_parts, copies, _ = lift
    start = jnp.zeros_like(copies(v))
    memory = on_parts.blank_memory(start)
    # Where the parts' prox itself iterates, a step is dearer, and rounded more.
    effort, blur = (THOROUGH, 1) if memory is None else (THOROUGH._replace(max_steps=2000), 1000)
    return accelerate(
        lambda parts: copies(copies.transpose(parts) - v),
        lambda parts, rate, *rest: on_parts.warm_prox(parts, rate * step, *rest),
        start,
        -copies(v),
        copies.curvature().astype(v.dtype),
        effort._replace(reduction=jnp.asarray(tol, v.dtype)),
        curvature=Curvature.CONSTANT,
        memory=memory,
        noise=blur * rounding_of_a_step(v, on_parts.feasible(start)),
    ).params
