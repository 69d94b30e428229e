"""The gap of a sum `Σₖ gₖ(Kₖθ)`: share z out as `Σₖ Kₖᵀuₖ`, and add the terms' own gaps.

Any such shares give a valid gap, however roughly they were found. What they leave of z is
handed to whichever terms can bear it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcons.arrays import inner, machine_eps, ratio
from jaxcons.regularizers.base import Regularizer
from jaxcons.regularizers.differences import Differences
from jaxcons.regularizers.maps import LinearMap
from jaxcons.regularizers.of_parts import OfSum


class Share(NamedTuple):
    """A term `weight · g(Kθ)` and its dual variable u."""

    term: Regularizer
    g: Regularizer
    linear: LinearMap
    weight: Array
    dual: Array

    @classmethod
    def of(cls, term: Regularizer, weight: Array, params: Array) -> "Share":
        """A share of nothing."""
        g, linear = term.composition(params)
        return cls(term, g, linear, weight, jnp.zeros_like(linear(params)))

    def holding(self, dual: Array) -> "Share":
        """With u in place of its own, but exactly zero wherever g would not bear it."""
        return self._replace(dual=jnp.where(self._bears(), dual, 0))

    def taking(self, pull: Array) -> "Share":
        """With `pull` added to `Kᵀu`."""
        return self.holding(self.dual + self.linear.carry(pull, self._bears()))

    def image(self, params: Array) -> Array:
        """`Kθ`, which rounding must not take past a constraint."""
        return self.g.feasible(self.linear(params))

    def pull(self) -> Array:
        """`Kᵀu`."""
        pull = self.linear.transpose(self.dual)
        # Flows sum to zero, but their rounding need not.
        return pull - self.linear.average(pull) if isinstance(self.linear, Differences) else pull

    def _bears(self) -> Array:
        return self.g.constrained | ~self.g.free_at(self.weight, self.dual)


def allot(z: Array, shares: list[Share]) -> tuple[list[Share], Array]:
    """Shares that add up to z within rounding, and whether that could be done."""
    shares = list(shares)
    pulls = [share.pull() for share in shares]
    rest, sizes = z - sum(pulls), jnp.abs(z) + sum(jnp.abs(pull) for pull in pulls)
    of_sums = {k: share.term for k, share in enumerate(shares) if isinstance(share.term, OfSum)}
    rooms = [
        (~share.term.free_at(share.weight * (k not in of_sums), z)).astype(z.dtype)
        for k, share in enumerate(shares)
    ]
    constraints = [k for k, share in enumerate(shares) if share.term.constrained]

    def tied(values: Array) -> Array:
        for share in shares:
            values = share.term.tied_at(share.weight, values)
        return values

    def give(k: int, pull: Array) -> Array:
        before, shares[k] = shares[k], shares[k].taking(pull)
        # A term on a sum of parts cannot carry every pull, so measure what it took.
        return rest - (shares[k].pull() - before.pull() if k in of_sums else pull)

    # Such a term pulls all of a coordinate's parts alike, so it goes before those that do not.
    for k, term in of_sums.items():
        if not term.constrained:
            sizes += jnp.abs(shares[k].dual).max() * ~term.free_at(shares[k].weight, z)
            rest = give(k, term.relief(rest, ~jnp.stack(rooms).any(axis=0)))
    # A penalized coordinate bears its own rest.
    for k, room in enumerate(rooms):
        rest = give(k, room * rest)
    # Among tied coordinates, the total goes to those that are penalized or held at a bound.
    for k, room in enumerate(rooms):
        room = jnp.abs(pulls[k]) if k in constraints else room
        rest = give(k, room * ratio(tied(rest), tied(room)))
    # The terms that tie them carry the differences.
    for k, share in enumerate(shares):
        rest = give(k, rest - share.term.tied_at(share.weight, rest))

    rounding = machine_eps(z) * (8 + z.size**0.5) * jnp.maximum(sizes, tied(sizes))
    for k in constraints:
        rest = give(k, jnp.where(jnp.abs(rest) > rounding, rest, 0))
    return shares, jnp.all(jnp.abs(rest) <= rounding)


def fenchel_young(params: Array, shares: list[Share], sound: Array) -> tuple[Array, Array] | None:
    """`Regularizer.fenchel_young` of the sum, at the z that the shares add up to."""
    halves = [s.g.fenchel_young(s.image(params), s.dual, s.weight) for s in shares]
    known = [half for half in halves if half is not None]
    if len(known) < len(halves):
        return None
    shrink = jnp.where(sound, jnp.stack([own for own, _ in known]).min(), 0)
    total = jnp.zeros_like(shrink)
    for share, (own, term) in zip(shares, known, strict=True):
        # A term is convex in the shrinking factor, and at a factor of 0 is at most the penalty.
        part, penalty = ratio(shrink, own), share.g.times(share.weight, share.image(params))
        rounding = 8 * machine_eps(params) * inner(jnp.abs(share.pull()), jnp.abs(params))
        total += part * term + (1 - part) * penalty + rounding
    return shrink, total
