"""Groups that may overlap, as a latent norm."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, inner, machine_eps, ratio, varying_like
from jaxcons.regularizers.base import Lift, compiled
from jaxcons.regularizers.by_parts import prox_by_parts, saddle_of_parts
from jaxcons.regularizers.overlapping import OnCopies
from jaxcons.saddle import Saddle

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
