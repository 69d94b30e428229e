"""The implicit function theorem at the optimum of a `Saddle`: the one rule for derivatives.

The optimum x is a fixed point of a proximal gradient step, which descends in the primal blocks
and ascends in the dual ones. In units in which each step is 1, let D be the Jacobian of the
proxes, S the Hessian of the smooth part, and J be 1 on primal blocks and −1 on dual ones. If a
change of the inputs would move one step's end by r, it moves x by the d with

    (I − D + D J S) d = r.

That matrix is not symmetric, but `d = r + Q B r`, where both factors are:

    B = J − S,    Q = D A⁺ D,    A = J (D − D²) + D S D.

For the lasso D is the mask of the support, and A is the Hessian on it. The pseudo-inverse keeps
d finite where the optimum is not unique.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxcons.arrays import inner, machine_eps
from jaxcons.control import across_lanes
from jaxcons.minres import Outcome, minres
from jaxcons.pytree import Node
from jaxcons.saddle import Block, Saddle, Variables
from jaxcons.tangents import Linear, linear_solve, pinned, sparse_jvp


class Optimum(NamedTuple):
    """Where the rule is applied. No derivative flows into it."""

    variables: Variables
    arguments: Variables  #: Of each block's prox.

    @classmethod
    def of(cls, saddle: Saddle, variables: Variables, gradient: Array) -> "Optimum":
        """From x, and the smooth part's gradient in θ."""
        arguments = _arguments(saddle, variables, gradient)
        if len(arguments) > 1:
            arguments = list(map(_off_the_edge, saddle.blocks, arguments))
        return cls(variables, arguments)


class Linearized:
    """The matrices B and Q, in the units of x.

    `rough` is a quicker `hessian` with the digits of float32, and `slack` is that of `minres`.
    A is solved for with each row and each column multiplied by its `balance`.
    """

    def __init__(
        self,
        saddle: Saddle,
        at: Optimum,
        hessian: Linear,
        rough: Linear | None = None,
        slack: Array | float = 1.0,
        balance: Array | float = 1.0,
    ) -> None:
        self.saddle, self.at = saddle, at
        self.hessian, self.rough, self.slack, self.balance = hessian, rough, slack, balance
        self.signs = [-1 if block.dual else 1 for block in saddle.blocks]
        self.units = [block.step ** (-0.5 if block.dual else 0.5) for block in saddle.blocks]

    def b(self, d: Variables) -> Variables:
        parts = zip(self.signs, self.units, d, self._s(d), strict=True)
        return [sign * x / unit**2 - bent for sign, unit, x, bent in parts]

    def q(self, pull: Variables) -> tuple[Variables, Outcome]:
        jacobians = list(map(_jacobian, self.saddle.blocks, self.at.arguments))

        def d(z: Variables) -> Variables:
            return [jacobian(x) for jacobian, x in zip(jacobians, z, strict=True)]

        def a(flat: Array, exact: Array | bool = True) -> Array:
            z = unflatten(self.balance * flat)
            w = d(z)
            curved = self._scaled(self._s(self._scaled(w), exact))
            parts = zip(self.signs, z, w, curved, strict=True)
            image = d([sign * (x - y) + bent for sign, x, y, bent in parts])
            return self.balance * ravel_pytree(image)[0]

        target, unflatten = ravel_pytree(d(self._scaled(pull)))
        solution, outcome = minres(a, self.balance * target, self.slack, self.rough is not None)
        return self._scaled(d(unflatten(self.balance * solution))), outcome

    def correction(self, vector: Variables, transposed: bool) -> Variables:
        """`Q B r`, or its transpose."""
        return self.b(self.q(vector)[0]) if transposed else self.q(self.b(vector))[0]

    def _s(self, d: Variables, exact: Array | bool = True) -> Variables:
        if exact is True or self.rough is None:
            bent = self.hessian(self.saddle.params(d))
        else:
            bent = lax.cond(across_lanes(exact), self.hessian, self.rough, self.saddle.params(d))
        at = self.at.variables, jnp.zeros_like(bent)
        return jax.jvp(partial(_slopes, self.saddle), at, (d, bent))[1]

    def _scaled(self, z: Variables) -> Variables:
        return [unit * x for unit, x in zip(self.units, z, strict=True)]


class Objective(Node, ABC):
    """A smooth function of θ plus a penalty. Derivatives are with respect to its leaves."""

    @abstractmethod
    def saddle(self) -> Saddle:
        """The penalty."""

    @abstractmethod
    def smooth_part(self, params: Array) -> tuple[Array, Array]:
        """The value and the gradient of the rest, in a form that JAX can differentiate."""

    @abstractmethod
    def linearized(self, at: Optimum) -> Linearized:
        """The linear system at the optimum."""


@jax.custom_jvp
def argmin(objective: Objective, at: Optimum) -> Variables:
    """`at.variables`, with the derivatives that keep them optimal, of any order."""
    return at.variables


@partial(argmin.defjvp, symbolic_zeros=True)
def _argmin_derivative(
    primals: tuple[Objective, Optimum], tangents: Any
) -> tuple[Variables, Variables]:
    objective, at = primals
    x, unflatten = ravel_pytree(variables := argmin(objective, at))

    def step(objective: Objective, x: Array) -> Array:
        pairs = zip(objective.saddle().blocks, _moving(objective, at, unflatten(x)), strict=True)
        ends = [(v - b.land(v)) / b.step if b.dual else b.land(v) for b, v in pairs]
        return ravel_pytree(ends)[0]

    def solve(transposed: bool, vector: Array) -> Array:
        return vector + ravel_pytree(system.correction(unflatten(vector), transposed))[0]

    system = lax.stop_gradient(objective).linearized(at)
    # Only higher derivatives apply this matrix, to see how it changes.
    matrix = jax.linearize(lambda x: x - step(objective, x), x)[1]
    push = sparse_jvp(lambda moved: step(moved, x), objective, tangents[0])[1]
    change = linear_solve(matrix, push, partial(solve, False), partial(solve, True))
    return variables, unflatten(change)


@jax.custom_jvp
def minimum(objective: Objective, at: Optimum, variables: Variables, value: Array) -> Array:
    """`value`, with the derivatives of the least objective, given the result of `argmin`."""
    return value


@partial(minimum.defjvp, symbolic_zeros=True)
def _minimum_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The envelope theorem: x stays where it is. Each cost enters by its Moreau envelope, which
    # is smooth even where a kink or a bound moves.
    objective, at, x, _ = primals
    arguments = _moving(objective, at, x)
    places = [block.land(v) for block, v in zip(objective.saddle().blocks, arguments, strict=True)]
    slopes = list(map(_slope, objective.saddle().blocks, places))

    def lagrangian(objective: Objective) -> Array:
        saddle = objective.saddle()
        total = objective.smooth_part(saddle.params(x))[0] + saddle.coupling(x)
        for block, v, place, slope in zip(saddle.blocks, arguments, places, slopes, strict=True):
            landed = block.land(v)
            total += block.cost(place) + inner(slope, landed - place)
            total += inner((v - landed) / block.step, v - landed) / 2
        return total

    return minimum(*primals), sparse_jvp(lagrangian, objective, tangents[0])[1]


def _slope(block: Block, place: Array) -> Array:
    """The cost's gradient, with 0 where JAX has none, as for a user's norm of a group of zeros."""
    return jnp.nan_to_num(jax.grad(lambda x: block.cost(x) + jnp.zeros((), x.dtype))(place))


def _slopes(saddle: Saddle, x: Variables, gradient: Array) -> Variables:
    """The smooth part's gradient in x, given that in θ."""
    return jax.grad(lambda x: inner(gradient, saddle.params(x)) + saddle.coupling(x))(x)


def _arguments(saddle: Saddle, x: Variables, gradient: Array) -> Variables:
    parts = zip(saddle.blocks, x, _slopes(saddle, x, gradient), strict=True)
    return [slope + b.step * own if b.dual else own - b.step * slope for b, own, slope in parts]


def _moving(objective: Objective, at: Optimum, x: Variables) -> Variables:
    """The arguments of the proxes, as functions of the objective and of x."""
    saddle = objective.saddle()
    return pinned(at.arguments, _arguments(saddle, x, objective.smooth_part(saddle.params(x))[1]))


def _jacobian(block: Block, v: Array) -> Callable[[Array], Array]:
    """The block's part of D. For a dual block it is the conjugate's, by Moreau's identity."""
    linear, unit = jax.linearize(block.land, v)[1], jnp.sqrt(block.step)
    return lambda z: z - linear(unit * z) / unit if block.dual else linear(unit * z) / unit


def _off_the_edge(block: Block, v: Array) -> Array:
    """An argument with the same prox, but a little inside any set that the prox collapses.

    Where terms can share the loss's pull in many ways, as on a cycle of fused edges, an
    iteration leaves some of them at their limit. Those must not pass for terms about to let go.
    """
    landed = block.land(v)
    inside = v - machine_eps(v) ** 0.4 * (v - landed)
    return inside + (landed - block.land(inside))
