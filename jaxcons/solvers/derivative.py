"""`L_n + λR` at a fit, in the form that the implicit rule differentiates."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import ratio
from jaxcons.hessians import Hessian, WeightedGram
from jaxcons.implicit import Linearized, Objective, Optimum, argmin, minimum
from jaxcons.losses.autodiff import AutodiffHessian
from jaxcons.losses.base import Loss, Point
from jaxcons.minres import Outcome
from jaxcons.regularizers import Regularizer, Separable
from jaxcons.saddle import Block, Saddle, Variables
from jaxcons.solvers.problem import is_smooth_on_face, step_metric
from jaxcons.solvers.set_sizes import highest, set_sizes, switch_for
from jaxcons.solvers.solution import Solution, Status
from jaxcons.solvers.working_set import suits_working_set
from jaxcons.tangents import Linear, gated

_LARGE_SET = 1024
_LARGE = 2**17


class Ending(NamedTuple):
    """Where the solver stopped, at a tolerance tight enough to trust the zeros and the ties."""

    point: Point
    memory: Any
    diagonal: Array  #: Of the Hessian there.
    slack: Array  #: A looser tolerance lets the derivative's error grow by this factor.
    nudge: Array | float  #: How far above the fit's own λ this point is.


def has_derivative(solution: Solution) -> Array:
    """Whether there is a fit to differentiate. If not, all its derivatives are zero."""
    return solution.status < Status.NO_MINIMUM.value


def differentiable(
    loss: Loss, regularizer: Regularizer, lam: Array, solution: Solution, ending: Ending
) -> Solution:
    """A stand-in for the solution at one λ that has its derivatives, of any order."""
    sound = has_derivative(solution)
    objective, at = Fitted.locate(loss, regularizer, jnp.where(sound, lam, 0), ending)
    variables = argmin(objective, at)
    params = objective.saddle().params(variables)
    moving = {"params": params, "objective": minimum(objective, at, variables, solution.objective)}
    if loss.intercept:
        moving["intercept"] = loss.reevaluate(params, ending.point).intercept
    return solution._replace(**{name: gated(sound, x) for name, x in moving.items()})


class Fitted(Objective):
    """The objective near a fit. A loss with kinks joins the penalty, as one more dual block."""

    loss: Loss
    regularizer: Regularizer
    lam: Array
    ending: Ending
    step: Array

    @classmethod
    def locate(
        cls, loss: Loss, regularizer: Regularizer, lam: Array, ending: Ending
    ) -> tuple["Fitted", Optimum]:
        """The objective, and all its variables at the optimum."""
        lam += ending.nudge
        (point, memory, *_), objective = ending, cls(loss, regularizer, lam, ending, lam)
        objective = objective._replace(step=lax.stop_gradient(objective)._step())
        saddle = lax.stop_gradient(objective).saddle()
        if loss.smooth:
            variables = saddle.locate(point.params, -point.gradient, memory)
            return objective, Optimum.of(saddle, variables, point.gradient)
        variables = [*saddle.locate(point.params, -memory.slope, memory.prox_memory), memory.slope]
        return objective, Optimum.of(saddle, variables, jnp.zeros_like(point.params))

    @property
    def penalty(self) -> Regularizer:
        """R, or the convex model that touches it at the fit."""
        point = self.ending.point
        return self.regularizer.convex_model(point.params, -point.gradient, 1.0)

    def saddle(self) -> Saddle:
        saddle = self.penalty.saddle(self.ending.point.params, self.lam, self.step)
        if self.loss.smooth:
            return saddle
        (point, memory, diagonal, *_), loss = self.ending, self.loss
        convex = loss.majorant(point.params) or loss

        def prox(v: Array, step: Array) -> Array:
            envelope = convex.envelope(memory.slope, step)
            return v - step * envelope.evaluate(v - step * memory.slope).gradient

        def cost(params: Array) -> Array:
            return convex(params) + loss(point.params) - convex(point.params)

        block = Block(cost, prox, memory.step / diagonal.max(), dual=True)
        return saddle.with_dual(block, saddle.params)

    def smooth_part(self, params: Array) -> tuple[Array, Array]:
        value, gradient = jnp.zeros((), params.dtype), jnp.zeros_like(params)
        if self.loss.smooth:
            point = self.loss.reevaluate(params, self.ending.point)
            value, gradient = self.loss.value_at(point), point.gradient
        if self.regularizer.convex:
            return value, gradient
        rest, slope = jax.value_and_grad(self.regularizer.remainder)(params)
        return value + self.lam * rest, gradient + self.lam * slope

    def linearized(self, at: Optimum) -> Linearized:
        if suits_working_set(self.loss, self.penalty):
            return _OnSupport(self, at)
        return self.system(self.saddle(), at)

    def hessian(self) -> Hessian:
        """The loss's."""
        loss, point = self.loss, self.ending.point
        return loss.hessian(point) if loss.exact_hessian else AutodiffHessian(loss, point)

    def system(self, saddle: Saddle, at: Optimum, rows: Array | None = None) -> Linearized:
        """The linear system along some rows of θ, or along all."""
        exact, rough = cast(Linear, jnp.zeros_like), None
        if self.loss.smooth:
            hessian = self.hessian() if rows is None else self.hessian().restrict(rows).condensed()
            exact = hessian.__matmul__
            if _repays_a_model(hessian, self.ending.point.params, rows):
                rough = self._with_remainder(hessian.model(may_copy=True).__matmul__, rows)
        exact, balance = self._with_remainder(exact, rows), self._balance(saddle, rows)
        return Linearized(saddle, at, exact, rough, self.ending.slack, balance)

    def _balance(self, saddle: Saddle, rows: Array | None) -> Array | float:
        """`_step` shrinks the system along a curved block, and this restores a unit diagonal."""
        if len(saddle.blocks) > 1 or not is_smooth_on_face(self.penalty):
            return 1.0
        shrunk = jnp.sqrt(self.ending.diagonal * self.step)
        factors = jnp.broadcast_to(ratio(jnp.ones_like(shrunk), shrunk, 1), self.loss.params_shape)
        return (factors if rows is None else factors[rows]).ravel()

    def _with_remainder(self, of_loss: Linear, rows: Array | None) -> Linear:
        """The smooth part's Hessian, given the loss's."""
        if self.regularizer.convex:
            return of_loss
        params, chosen = self.ending.point.params, slice(None) if rows is None else rows
        bend = jax.linearize(jax.grad(self.regularizer.remainder), params)[1]
        return lambda d: of_loss(d) + self.lam * bend((0 * params).at[chosen].set(d))[chosen]

    def _step(self) -> Array:
        """Any positive step gives the same derivative. This one scales the linear system."""
        penalty, (point, _, diagonal, *_) = self.penalty, self.ending
        if is_smooth_on_face(penalty):
            # A group's norm is curved across θ and flat along it, so meet both halfway.
            curved = diagonal + self.lam * cast(Separable, penalty).curvature(point.params)
            diagonal = jnp.where(diagonal > 0, jnp.sqrt(diagonal) * jnp.sqrt(curved), curved)
        typical = ratio(diagonal.sum(), jnp.sum(diagonal > 0, dtype=diagonal.dtype), 1)
        metric = step_metric(penalty, jnp.where(diagonal > 0, diagonal, typical))
        # λ times the step must not overflow.
        return 1 / jnp.maximum(metric, self.lam / jnp.finfo(metric.dtype).max ** 0.9)


class _OnSupport(Linearized):
    """The system of a sparse fit, on only the rows of θ that the prox lets move."""

    def __init__(self, objective: Fitted, at: Optimum) -> None:
        whole = objective.system(objective.saddle(), at)
        super().__init__(whole.saddle, at, whole.hessian)
        self.objective, self.penalty = objective, cast(Separable, objective.penalty)
        landed = self.saddle.blocks[0].land(at.arguments[0])
        moves = self.penalty.face(landed) & ~self.penalty.on_boundary(landed)
        self.active = moves.reshape(len(landed), -1).any(axis=1)

    def q(self, pull: Variables) -> tuple[Variables, Outcome]:
        return self._restricted(Linearized.q, pull)

    def correction(self, vector: Variables, transposed: bool) -> Variables:
        if self.penalty.constrained:
            # A bound that moves takes along coordinates that are off the support.
            return super().correction(vector, transposed)
        return self._restricted(lambda on, v: (on.correction(v, transposed), ()), vector)[0]

    def _restricted(self, apply: Callable[..., tuple[Variables, Any]], vector: Variables) -> Any:
        # Every step of the system pays for the spare columns, so large sets come in more sizes.
        hessian = self.objective.hessian()
        sizes = set_sizes(hessian, len(self.active))
        sizes = sorted({*sizes, *(3 * size // 4 for size in sizes[:-1] if size >= _LARGE_SET)})
        branch = jnp.sum(self.active.sum() > jnp.array(sizes))
        branches = [partial(_on_set, size, apply) for size in sizes]
        switch = switch_for(hessian, sizes)
        return switch(branch, branches, self.objective, self.at, self.active, vector)


def _repays_a_model(hessian: Hessian, params: Array, rows: Array | None) -> bool:
    """Whether a float32 copy of a large set, or the matrix of a tall design, would save time."""
    if not isinstance(hessian, WeightedGram) or hessian.design.sparse:
        return False
    n, p = hessian.design.shape
    pays = n * p >= _LARGE if n >= 16 * p else rows is not None and n * p >= 4 * _LARGE
    return pays and params.dtype == jnp.float64


def _on_set(
    size: int,
    apply: Callable[..., tuple[Variables, Any]],
    objective: Fitted,
    at: Optimum,
    active: Array,
    vector: Variables,
) -> tuple[Variables, Any]:
    """`apply(system, vector)` for the system on `size` rows of θ, which hold the active ones."""
    if size == len(active):
        return apply(objective.system(objective.saddle(), at), vector)
    rows = highest(active, size)
    at, step, part = jax.tree.map(lambda x: x[rows], (at, objective.step, vector))
    penalty = cast(Separable, objective.penalty).restrict(rows)
    saddle = penalty.saddle(at.variables[0], objective.lam, step)
    (result,), outcome = apply(objective.system(saddle, at, rows), part)
    return [jnp.zeros_like(vector[0]).at[rows].set(result)], outcome
