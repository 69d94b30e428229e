"""The other terms of a sum, when one term is solved in its latent parts."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, machine_eps, ratio
from jaxcons.regularizers.base import Feature, Regularizer
from jaxcons.regularizers.maps import Copies, LinearMap, OfParts
from jaxcons.regularizers.separable import Separable
from jaxcons.requirements import Requirement


def of_parts(term: Regularizer, copies: Copies) -> Regularizer:
    """A term as a function of the parts φ that add up to θ."""
    if len(summands := term.summands()) > 1 or summands[0].term is not term:
        return sum(of_parts(each, copies) * a for a, each in summands)  # type: ignore[return-value]
    # The best parts share the signs of θ, so a term that reads only signs can act on each.
    if isinstance(term, Separable) and Feature.SIGNS in term.reads:
        return term.restrict(jnp.asarray(copies.members))
    return OfSum(term, copies)


class OfSum(Regularizer):
    """`R(Cᵀφ)`."""

    term: Regularizer
    copies: Copies

    def requirements(self) -> Iterator[Requirement]:
        return self.term.requirements()

    def __call__(self, params: ArrayLike) -> Array:
        return self.term(self._total(as_float(params)))

    def times(self, lam: Array, params: Array) -> Array:
        return self.term.times(lam, self._total(params))

    def prox(self, v: ArrayLike, step: ArrayLike) -> Array:
        # Only asked of a constraint, whose prox takes a step per coordinate.
        v = as_float(v)
        total, counts = self.copies.transpose(v), self.copies.transpose(jnp.ones_like(v))
        steps = jnp.maximum(jnp.asarray(step, v.dtype), machine_eps(v) ** 2) * counts
        return v + self.copies.spread(self.term.prox(total, steps) - total)

    def pieces(self, params: Array) -> list[Regularizer]:
        return [self._replace(term=t) for t in self.term.pieces(self.copies.transpose(params))]

    @property
    def has_direct_prox(self) -> bool:
        return self.constrained

    def composition(self, params: Array) -> tuple[Regularizer, LinearMap]:
        g, linear = self.term.composition(self.copies.transpose(params))
        return g, OfParts(linear, self.copies)

    def free(self, params: Array) -> Array | None:
        total = self.copies.transpose(params)
        free = self.term.free(total)
        if free is None:
            return None
        # A coordinate that is tied to others is held by them.
        return self.copies(free & self.term.untied(total))

    def relief(self, pull: Array, loose: Array) -> Array:
        """A pull that R can bear, and that equals `pull` on the parts that are `loose`."""
        counts = self.copies.transpose(loose.astype(pull.dtype))
        wanted = ratio(self.copies.transpose(loose * pull), counts)
        # If R sees only differences, the coordinates with no loose part must pull the other way.
        others = (counts == 0).astype(pull.dtype)
        return self.copies(wanted - others * ratio(self.term.tied(wanted), self.term.tied(others)))

    @property
    def constrained(self) -> bool:
        return self.term.constrained

    def feasible(self, params: Array) -> Array:
        return params + self.copies.spread(self._total(params) - self.copies.transpose(params))

    def on_boundary(self, params: Array) -> Array:
        return self.copies(self.term.on_boundary(self._total(params)))

    def tangent(self, params: Array) -> Regularizer:
        return of_parts(self.term.tangent(self.copies.transpose(params)), self.copies)

    @property
    def convex(self) -> bool:
        return self.term.convex

    def convex_model(self, params: Array, pull: Array, progress: ArrayLike) -> Regularizer:
        model = self.term.convex_model(self._total(params), self.copies.transpose(pull), progress)
        return of_parts(model, self.copies)

    def remainder(self, params: Array) -> Array:
        return self.term.remainder(self.copies.transpose(params))

    def _total(self, params: Array) -> Array:
        # Parts that meet a constraint may add up to a θ that misses it by a rounding.
        return self.term.feasible(self.copies.transpose(params))
