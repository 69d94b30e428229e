"""MINRES (Paige and Saunders, 1975), for symmetric systems that may be indefinite or singular."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import inner, machine_eps, ratio, varying_like
from jaxcons.control import select

_REDUCTION = 1e-11, 1e-5  # The range of the residual's fall, unless rounding allows less.
_LEAST_STEPS, _STEPS_PER_UNKNOWN, _MAX_STEPS = 1000, 20, 50_000
_ROUGH_REDUCTION, _ROUGH_LIMIT = 1e-6, 1e5  # What float32 resolves.


class Outcome(NamedTuple):
    """How well a system was solved."""

    residual: Array  #: As a share of the target.
    singular: Array  #: What is left of the target lies in the null space.


class _Iterate(NamedTuple):
    solution: Array
    residual: Array


class _End(NamedTuple):
    iterate: _Iterate
    condition: Array


class _State(NamedTuple):
    current: _Iterate
    flattest: _Iterate  #: The one whose residual is nearest to the null space.
    flatness: Array  #: Its `‖Ar‖ / ‖r‖`.
    basis: tuple[Array, Array]  #: Lanczos's last two vectors, the later first.
    directions: tuple[Array, Array]
    link: Array  #: The entry of Lanczos's tridiagonal matrix between those vectors.
    rotation: tuple[Array, Array]  #: The last of the reflections that make it triangular.
    column: tuple[Array, Array]  #: Its next column's two entries above the diagonal.
    size: Array  #: Of the residual.
    norm: Array  #: An estimate of `‖A‖`.
    condition: Array  #: And of its condition number.
    steps: Array


def minres(
    apply: Callable[..., Array], target: Array, slack: Array | float = 1.0, roughly: bool = False
) -> tuple[Array, Outcome]:
    """The shortest x that minimizes `‖apply(x) − target‖`, for a map scaled to entries near 1.

    If the target has a part in the null space, the iterates first settle and then run off along
    it. The result is then the settled one, less its own part in the direction of its residual.

    `slack` multiplies the error that is allowed. If `roughly`, then `apply(x, exact)` is quicker
    and has the digits of float32 when `exact` is False.
    """
    eps, unit = machine_eps(target), jnp.abs(target).max()
    target = ratio(target, unit)  # So that no square leaves the range of float32.
    length = _length(target)
    limit = eps**-0.75  # Beyond this condition number, rounding may be all the curvature there is.

    def enough(condition: Array) -> Array:
        # The error in x is at most the residual times the condition number.
        return length * jnp.maximum(slack * jnp.clip(eps**0.4 / condition, *_REDUCTION), 8 * eps)

    if roughly:
        end = _refined(apply, target, enough, limit)
    else:
        end = _iterate(apply, target, enough, limit)
    singular = end.condition >= limit
    solution, residual = end.iterate
    left = inner(residual, residual)
    solution -= jnp.where(singular, ratio(inner(residual, solution), left), 0) * residual
    return unit * solution, Outcome(ratio(jnp.sqrt(left), length), singular)


def _refined(
    apply: Callable[..., Array], target: Array, enough: Callable[[Array], Array], limit: float
) -> _End:
    """Rough solves, each for the exact residual of the last; or if that fails, an exact one."""

    def advance(state: tuple[_End, Array, Array]) -> tuple[_End, Array, Array]:
        ((solution, residual), condition), exact, _ = state
        floor = jnp.where(exact, 0, _ROUGH_REDUCTION * _length(residual))
        end = _iterate(
            lambda x: apply(x, exact),
            residual,
            lambda found: jnp.maximum(enough(jnp.maximum(found, condition)), floor),
            jnp.where(exact, limit, _ROUGH_LIMIT),
        )
        solution += end.iterate.solution
        left = jnp.where(exact, end.iterate.residual, target - apply(solution, True))
        moved = _End(_Iterate(solution, left), jnp.maximum(end.condition, condition))
        solved = _length(left) <= 2 * enough(moved.condition)
        sound = (moved.condition < _ROUGH_LIMIT) & (
            solved | (_length(left) < _length(residual) / 9)
        )
        return select(exact | sound, moved, blank), ~sound, exact | (sound & solved)

    blank = _End(_Iterate(jnp.zeros_like(target), target), jnp.ones((), target.dtype))
    first = varying_like((blank, jnp.array(False), jnp.array(False)), target)
    return lax.while_loop(lambda state: ~state[2], advance, first)[0]


def _iterate(
    apply: Callable[[Array], Array],
    target: Array,
    enough: Callable[[Array], Array],
    limit: Array | float,
) -> _End:
    """Go on until the residual is small `enough`, or the condition number reaches `limit`."""
    length = _length(target)
    max_steps = min(_LEAST_STEPS + _STEPS_PER_UNKNOWN * target.size, _MAX_STEPS)

    def advance(state: _State) -> _State:
        (vector, before), (cos, sin), (near, far) = state.basis, state.rotation, state.column
        image = apply(vector) - state.link * before
        diagonal = inner(vector, image)
        image -= diagonal * vector
        link = _length(image)
        following = ratio(image, link)

        above, pivot = cos * near + sin * diagonal, sin * near - cos * diagonal
        column = -cos * link, sin * link
        flatness, height = jnp.sqrt(pivot**2 + column[0] ** 2), jnp.sqrt(pivot**2 + link**2)
        cos, sin = pivot / height, link / height
        # A maps this direction to a unit vector, so a long one is nearly in the null space.
        direction = (vector - above * state.directions[0] - far * state.directions[1]) / height
        norm = jnp.maximum(state.norm, jnp.abs(diagonal) + link)
        size, reach = sin * state.size, _length(direction)
        return _State(
            current=_Iterate(
                state.current.solution + cos * state.size * direction,
                sin**2 * state.current.residual - size * cos * following,
            ),
            flattest=select(flatness < state.flatness, state.current, state.flattest),
            flatness=jnp.minimum(flatness, state.flatness),
            basis=(following, vector),
            directions=(direction, state.directions[0]),
            link=link,
            rotation=(cos, sin),
            column=column,
            size=size,
            norm=norm,
            condition=jnp.maximum(state.condition, jnp.where(height == 0, jnp.inf, norm * reach)),
            steps=state.steps + 1,
        )

    def unfinished(state: _State) -> Array:
        large = state.size > enough(state.condition)
        return large & (state.condition < limit) & (state.steps < max_steps)

    blank, zero, one = jnp.zeros_like(target), jnp.zeros_like(length), jnp.ones_like(length)
    first = _State(
        current=_Iterate(blank, target),
        flattest=_Iterate(blank, target),
        flatness=jnp.inf * one,
        basis=(ratio(target, length), blank),
        directions=(blank, blank),
        link=zero,
        rotation=(-one, zero),
        column=(zero, zero),
        size=length,
        norm=one,
        condition=one,
        steps=jnp.zeros((), jnp.int32),
    )
    end = lax.while_loop(unfinished, advance, varying_like(first, length))
    return _End(select(end.condition >= limit, end.flattest, end.current), end.condition)


def _length(vector: Array) -> Array:
    return jnp.sqrt(inner(vector, vector))
