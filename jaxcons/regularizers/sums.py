"""`a * R` and `R1 + R2`."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcons.arrays import as_float, level
from jaxcons.regularizers.base import Feature, Lift, Norm, Regularizer, Summand, compiled
from jaxcons.regularizers.by_parts import prox_by_parts, saddle_of_parts
from jaxcons.regularizers.local_prox import local_prox
from jaxcons.regularizers.of_parts import of_parts
from jaxcons.regularizers.separable import Separable
from jaxcons.regularizers.splitting import Composite, CompositeNorm, exact_chain
from jaxcons.requirements import Requirement, nonnegative
from jaxcons.roots import sign_change
from jaxcons.saddle import Saddle
from jaxcons.scales import Blocks

# Under these the proxes still compose when each coordinate has a step of its own.
_BY_COORDINATE = Feature.SIGNS | Feature.ENTRIES


def add(*summands: Summand) -> "Sum":
    """The sum, in the class that declares all that its terms allow."""
    for _, term in summands:
        summands = term.merged(summands)
    terms = [term for _, term in summands]
    if len(constraints := [type(term).__name__ for term in terms if term.constrained]) > 1:
        raise ValueError(f"{' and '.join(constraints)} each confine θ; a sum can hold only one")
    is_norm = all(isinstance(term, Norm) for term in terms)
    separable = all(isinstance(term, Separable) for term in terms)
    if separable and not exact_chain(summands, _BY_COORDINATE)[1]:
        return (SeparableSumOfNorms if is_norm else SeparableSum)(summands)
    return (SumOfNorms if is_norm else Sum)(summands)


class Sum(Composite):
    """`R(θ) = Σₖ aₖ Rₖ(θ)`. Its scale is that of the first term that has one, times its a.

    >>> sparse_group = reg.L1([0, 2, 1, 1]) + reg.Group([[0, 2], [1, 3]])
    >>> print(sparse_group.prox([3.0, 1.0, 5.0, 1.0], 1.0).round(4))
    [2.4 0.  3.2 0. ]
    """

    terms: tuple[Summand, ...]

    def summands(self) -> tuple[Summand, ...]:
        return self.terms

    def _arguments(self) -> dict[str, Any]:
        factors = {f"factor_{k}": a for k, (a, _) in enumerate(self.terms)}
        return factors | {f"term_{k}": term for k, (_, term) in enumerate(self.terms)}

    def _rebuilt(self, **changes: Any) -> Any:
        given = self._arguments() | changes
        return sum(given[f"term_{k}"] * given[f"factor_{k}"] for k in range(len(self.terms)))

    def __repr__(self) -> str:
        return " + ".join(f"{a} * {term!r}".removeprefix("1.0 * ") for a, term in self.terms)

    def requirements(self) -> Iterator[Requirement]:
        for a, term in self.terms:
            yield nonnegative("the factor of a regularizer", a)
            yield from term.requirements()

    def check_shape(self, shape: tuple[int, ...]) -> None:
        for _, term in self.terms:
            term.check_shape(shape)

    def __call__(self, params: ArrayLike) -> Array:
        params = as_float(params)
        return self.times(jnp.ones((), params.dtype), params)

    def times(self, lam: Array, params: Array) -> Array:
        values = [term.times(lam * jnp.asarray(a, lam.dtype), params) for a, term in self.terms]
        return functools.reduce(operator.add, values)

    @compiled
    def prox(self, v: ArrayLike, step: ArrayLike, tol: ArrayLike = 0.0) -> Array:
        v = as_float(v)
        if self.convex and self.lifted() is not None:
            return prox_by_parts(self, v, step, tol)
        if self.convex or self.blank_memory(v) is None:
            return super().prox(v, step, tol)
        step = jnp.asarray(step, v.dtype)
        return local_prox(self, v, step, self.convex_model(v, v, 0.0).prox(v, step))

    @property
    def scale(self) -> Norm | None:
        return next((term.scale * a for a, term in self.terms if term.scale is not None), None)

    @property
    def kappa(self) -> ArrayLike:
        return next((a * term.kappa for a, term in self.terms if term.scale is not None), 0.0)

    @property
    def keeps(self) -> Feature:
        return functools.reduce(operator.and_, (t.keeps for _, t in self.terms), Feature.SIGNS)

    def l1_weights(self, params: Array) -> Array | None:
        (a, term), *others = self.terms
        weights = None if others else term.l1_weights(params)
        return None if weights is None else jnp.asarray(a, params.dtype) * weights

    def mirrored(self) -> Self:
        return self._replace(terms=tuple(Summand(a, term.mirrored()) for a, term in self.terms))

    def free(self, params: Array) -> Array:
        held = sum(~term.free_at(jnp.asarray(a), params) for a, term in self.terms)
        return self.tied(jnp.asarray(held, params.dtype)) == 0

    def tied(self, values: Array) -> Array:
        for a, term in self.terms:
            values = term.tied_at(a, values)
        return values

    @property
    def constrained(self) -> bool:
        return any(term.constrained for _, term in self.terms)

    @property
    def on_simplex(self) -> bool:
        return any(term.on_simplex for _, term in self.terms)

    def feasible(self, params: Array) -> Array:
        return functools.reduce(lambda x, s: s.term.feasible(x), self.terms, params)

    def in_units(self, factors: Array) -> Regularizer:
        return self._map(lambda term: term.in_units(factors) if term.constrained else term)

    def on_boundary(self, params: Array) -> Array:
        return functools.reduce(operator.or_, (t.on_boundary(params) for _, t in self.terms))

    def tangent(self, params: Array) -> Regularizer:
        return self._map(lambda term: term.tangent(params))

    def zero_level(self, z: Array) -> Array:
        if (lift := self.lifted()) is None:
            return super().zero_level(z)
        return lift.on_parts.zero_level(lift.copies(z))

    def fenchel_young(self, params: Array, z: Array, lam: Array) -> tuple[Array, Array] | None:
        if (lift := self.lifted()) is None:
            return super().fenchel_young(params, z, lam)
        return lift.on_parts.fenchel_young(lift.parts_of(params), lift.copies(z), lam)

    def lifted(self) -> Lift | None:
        latent = next((term for _, term in self.terms if term.lifted()), None)
        if latent is None or (lift := latent.lifted()) is None:
            return None
        on_parts = self._map(lambda t: lift.on_parts if t is latent else of_parts(t, lift.copies))
        return lift._replace(on_parts=on_parts)

    @property
    def convex(self) -> bool:
        return all(term.convex for _, term in self.terms)

    def convex_model(self, params: Array, pull: Array, progress: ArrayLike) -> Regularizer:
        inward = self.feasible(params + pull) - params if self.constrained else pull
        return self._map(lambda term: term.convex_model(params, inward, progress))

    def saddle(self, like: Array, lam: Array, step: Array) -> Saddle:
        lift = self.lifted()
        return saddle_of_parts(lift, like, lam, step) if lift else super().saddle(like, lam, step)

    def remainder(self, params: Array) -> Array:
        rests = (jnp.asarray(a, params.dtype) * term.remainder(params) for a, term in self.terms)
        return functools.reduce(operator.add, rests)

    def _map(self, change: Callable[[Any], Regularizer]) -> "Sum":
        return add(*(Summand(a * b, new) for a, t in self.terms for b, new in change(t).summands()))


class SumOfNorms(Sum, CompositeNorm):
    """A `Sum` of norms. Its `dual` is exact for one term, and else a tight upper bound."""

    @compiled
    def dual(self, w: ArrayLike) -> Array:
        if len(self.terms) > 1:
            return self.zero_level(as_float(w))
        dual = self._norms()[0][1].dual(w)
        return level(dual, jnp.asarray(self.terms[0].coefficient, dual.dtype))

    def blocks(self, params: Array) -> list[Blocks] | None:
        a, norm = self._norms()[0]
        blocks = norm.blocks(params) if len(self.terms) == 1 else None
        return blocks and [
            b._replace(weights=b.weights * jnp.asarray(a, params.dtype)) for b in blocks
        ]

    def compatibility(self, params: Array) -> Array | None:
        a, norm = self._norms()[0]
        alone = norm.compatibility(params) if len(self.terms) == 1 else None
        return None if alone is None else jnp.asarray(a, params.dtype) * alone

    def l1_factor(self, params: Array) -> Array:
        factors = [norm.l1_factor(params) / a for a, norm in self._norms()]
        return jnp.asarray(factors, params.dtype).min()

    def _norms(self) -> list[tuple[Array, Norm]]:
        return cast(list[tuple[Array, Norm]], self.terms)


class SeparableSum(Sum, Separable):
    """A `Sum` of terms on single entries, with at most one that is on larger blocks."""

    @property
    def smooth_on_face(self) -> bool:
        # The l1 norm beside a group's norm has kinks inside a block that is not zero.
        kinked = self._kinked()
        one_size = len(kinked) == 1 or all(Feature.ENTRIES in term.reads for _, term in kinked)
        return one_size and all(term.smooth_on_face for _, term in kinked)

    def block_levels(self, z: Array) -> Array:
        for _, term in self.terms:
            z = term.tangent(jnp.zeros_like(z)).feasible(z) if term.constrained else z
        *first, (a, last) = terms = [(jnp.asarray(a, z.dtype), t) for a, t in self._kinked()]

        def needed(lam: Array) -> Array:
            """The level of the last term, once the others have taken what they can at λ."""
            rest = functools.reduce(lambda rest, s: s[1].prox(rest, s[0] * lam), first, z)
            return level(last.block_levels(rest), a)

        if not first:
            return needed(z)
        alone = [self.block_sums(level(term.block_levels(z), a)) for a, term in terms]
        enough = jnp.stack(alone).min(axis=0)
        highest = jnp.where(enough < jnp.inf, enough, 0)
        found = sign_change(lambda lam: lam - needed(lam), jnp.zeros_like(z), highest)
        return jnp.where(enough < jnp.inf, found, jnp.inf)

    zero_level = Separable.zero_level

    def block_sums(self, values: Array) -> Array:
        return self._kinked()[-1][1].block_sums(values)

    def kinked(self, params: Array) -> Array:
        return functools.reduce(
            operator.or_, ((a > 0) & t.kinked(params) for a, t in self._kinked())
        )

    def restrict(self, indices: Array) -> Self:
        return cast(Self, self._map(lambda term: term.restrict(indices)))

    def curvature(self, params: Array) -> Array:
        terms = cast(list[tuple[Array, Separable]], self.terms)
        return sum(jnp.asarray(a, params.dtype) * t.curvature(params) for a, t in terms)  # type: ignore[return-value]

    def _kinked(self) -> list[tuple[Array, Separable]]:
        """The terms that can hold a block at zero, in the order in which they act."""
        chain = exact_chain(self.terms, _BY_COORDINATE)[0]
        penalties = [s for s in chain if not s.term.constrained]
        norms = [s for s in penalties if isinstance(s.term, Norm)]
        return cast(list[tuple[Array, Separable]], norms or penalties or chain)


class SeparableSumOfNorms(SeparableSum, SumOfNorms):
    """Both at once, such as the sparse group lasso. Its `dual` is exact."""
