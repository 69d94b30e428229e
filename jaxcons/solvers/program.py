"""The compiled program: pose the problem, choose its method, walk the path, attach derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import Numeric, inner, machine_eps, ratio, varying_like
from jaxcons.control import select, when
from jaxcons.losses.base import Loss, Point
from jaxcons.regularizers import Regularizer
from jaxcons.regularizers.base import Lift
from jaxcons.requirements import finite, nonnegative, satisfied
from jaxcons.solvers.block_coordinate import block_coordinate_step, suits_block_coordinate
from jaxcons.solvers.derivative import Ending, differentiable, has_derivative
from jaxcons.solvers.douglas_rachford import Multiplier, douglas_rachford
from jaxcons.solvers.kept_model import KeptModel
from jaxcons.solvers.lifting import Lifted, Total
from jaxcons.solvers.local_minima import best_of_attempts, descend_majorants
from jaxcons.solvers.loop import Method, Request, Step, minimize
from jaxcons.solvers.majorize import majorize_minimize
from jaxcons.solvers.problem import Problem, on_domain
from jaxcons.solvers.proximal_gradient import proximal_gradient_step
from jaxcons.solvers.refinement import refine
from jaxcons.solvers.restart import Restart
from jaxcons.solvers.solution import Solution, Status
from jaxcons.solvers.working_set import (
    batched_step,
    forming_on_demand,
    suits_working_set,
    working_set_step,
)
from jaxcons.tangents import pinned, sparse_jvp

#: In order of preference: each step, whether it suits a problem, and what it needs, in words.
_STEPS: dict[str, tuple[Step, Callable[[Problem], bool], str]] = {
    "working_set": (
        working_set_step,
        lambda problem: suits_working_set(problem.loss, problem.regularizer),
        "a loss with columns and a Separable regularizer",
    ),
    "block_coordinate": (block_coordinate_step, suits_block_coordinate, "GaussianGraphical and L1"),
    "proximal_gradient": (proximal_gradient_step, lambda problem: True, "nothing"),
    "batched": (batched_step, lambda problem: True, "nothing"),
}
_MANY_FITS = 8
_DEFAULT_TOL = {"float32": 1e-4, "float64": 1e-10}
_DEFAULT_SUPPORT_TOL = {"float32": 1e-5, "float64": 1e-10}
_ROUGHEST_SUPPORT = 1e-4  # A looser tolerance costs the derivative's system no more digits.
_DEFAULT_TOL_WITH_KINKS = 1e-7  # There the gap may fall only like 1 / steps.


class Settings(NamedTuple):
    """The options of `solve`, and those of tuning and sweeps. None stands for the default."""

    max_steps: Numeric
    tol: Numeric | None = None
    support_tol: Numeric | None = None
    init: Any = None
    restart: Restart | None = None
    least_gain: Array | None = None  #: That of `Request`, as is the next.
    aim: Array | None = None


class _Limits(NamedTuple):
    """Where a fit stops, with the defaults filled in."""

    max_steps: Array
    tol: Array
    support_tol: Array
    slack: Array  #: That of `Ending`.
    loose: bool  #: Whether `tol` may be above `support_tol`.

    @classmethod
    def of(cls, settings: Settings, dtype: np.dtype, smooth: bool) -> Self:
        max_steps, tol, support_tol, *_ = settings
        default_tol = max(_DEFAULT_TOL[dtype.name], 0 if smooth else _DEFAULT_TOL_WITH_KINKS)
        tight = _DEFAULT_SUPPORT_TOL[dtype.name]
        loose = tol is not None or support_tol is not None or default_tol > tight
        support_tol = jnp.asarray(tight if support_tol is None else support_tol, dtype)
        tol = jnp.asarray(default_tol if tol is None else tol, dtype)
        slack = jnp.sqrt(jnp.clip(jnp.minimum(tol, support_tol), tight, _ROUGHEST_SUPPORT) / tight)
        return cls(jnp.minimum(max_steps, 2**30).astype(jnp.int32), tol, support_tol, slack, loose)


def pose(
    loss: Loss, regularizer: Regularizer, init: Array | None
) -> tuple[Loss, Regularizer, Array | None, Callable[[Array], Array]]:
    """The problem in the variables that it is solved in, and the map from those to θ."""
    if init is not None and init.shape != loss.params_shape:
        raise ValueError(f"init must have shape {loss.params_shape}, not {init.shape}")
    regularizer = on_domain(regularizer, loss.domain, loss.params_shape)
    if not (loss.smooth and loss.convex) or (lift := regularizer.lifted()) is None:
        return loss, regularizer, init, lambda params: params
    fixed = lax.stop_gradient(regularizer)
    if init is not None:
        init = cast(Lift, fixed.lifted()).parts_of(init.astype(loss.start().dtype))

    def total(parts: Array) -> Array:
        # The parts meet any constraint, and only their sum's rounding is to be mended.
        params = lift.copies.transpose(parts)
        return pinned(fixed.feasible(lax.stop_gradient(params)), params)

    return Lifted(loss, Total(lift.copies)), lift.on_parts, init, total


@partial(jax.jit, static_argnums=0)
def solve_compiled(
    solver: str, loss: Loss, regularizer: Regularizer, lams: Array, settings: Settings
) -> tuple[Solution, Restart | None]:
    """`solve` or `solve_path`, for input that has been checked, and the `Restart` that follows."""
    settings = lax.stop_gradient(settings)
    posed, regularizer, init, total = pose(loss, regularizer, settings.init)
    restart = settings.restart
    settings = settings._replace(init=init, restart=restart if posed is loss else None)
    solution, following = _solutions(solver, posed, regularizer, lams, settings)
    params = (jax.vmap(total) if lams.ndim else total)(solution.params)
    restart = restart if following is None else lax.stop_gradient(following)
    return solution._replace(params=params, lam=lams.astype(params.dtype)), restart


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solutions(solver: str, *inputs: Any) -> tuple[Solution, Restart | None]:
    solutions, _, restart = solve_each(solver, *inputs)
    return solutions, restart


@partial(_solutions.defjvp, symbolic_zeros=True)
def _implicit_derivative(solver: str, primals: Any, tangents: Any) -> tuple[Any, Any]:
    solutions, endings, restart = solve_each(
        solver, *lax.stop_gradient(primals), for_derivative=True
    )

    def moving(inputs: tuple[Loss, Regularizer, Array]) -> tuple[Solution, Restart | None]:
        loss, regularizer, lams = inputs
        each = lams.astype(solutions.lam.dtype), solutions, endings
        one = partial(differentiable, loss, regularizer)
        # Pinned last, the result is also batched along the axes that the plain one would be.
        fits = pinned(solutions, lax.map(lambda fit: one(*fit), each) if lams.ndim else one(*each))
        return fits, restart

    return sparse_jvp(moving, primals[:3], tangents[:3], where=has_derivative(solutions).any())


def solve_each(
    solver: str,
    loss: Loss,
    regularizer: Regularizer,
    lams: Array,
    settings: Settings,
    *,
    for_derivative: bool = False,
    local: bool = False,
) -> tuple[Solution, Any, Restart | None]:
    """Solve a posed problem for one λ, or for a vector of them in turn.

    For a derivative, each solution comes with its `Ending`. A `restart` is returned up to date.
    `local` is that of `Request`.
    """
    init, restart = settings.init, settings.restart
    wrapped = not (loss.smooth and loss.convex and regularizer.convex)
    least_gain = None if wrapped else settings.least_gain  # The wrappers rely on the loop's fits.
    loss = loss.for_many_fits() if lams.size >= _MANY_FITS else loss
    origin = loss.start()
    problem = Problem.build(loss, regularizer.convex_model(origin, origin, 0.0), restart)
    null, dtype, method = problem.null, origin.dtype, _choose_method(problem, regularizer, solver)
    on_sets, kept = not wrapped and _choose_step(problem, solver) is working_set_step, None
    if on_sets:
        kept = KeptModel.blank(loss, null) if restart is None else restart.model
        if lams.ndim == 0 and restart is None:
            problem = forming_on_demand(problem)
    lams = lams.astype(dtype)
    max_steps, tol, support_tol, slack, loose = _Limits.of(settings, dtype, loss.smooth)
    in_parts = isinstance(loss, Lifted) or regularizer.lifted() is not None
    near_zero = _near_zero(problem) if for_derivative and in_parts else 0.0
    sound = satisfied(
        [
            *loss.requirements(),
            *regularizer.requirements(),
            nonnegative("tol", tol),
            nonnegative("max_steps", max_steps),
            finite("init", null.params if init is None else init),
            *(finite("loss", x) for x in (null.value, null.gradient, problem.null_diagonal)),
        ]
    )

    def solve_one(start: tuple[Point, Any], lam: Array) -> tuple[tuple[Point, Any], Any]:
        valid = sound & nonnegative("lam", lam).holds
        hopeless = _lacks_minimum(loss, regularizer, valid & (lam == 0))
        budget = jnp.where(hopeless, 0, max_steps)
        request = Request(lam, tol, budget, valid, local, least_gain, settings.aim)
        nudge = jnp.where(lam == 0, near_zero, 0 * lam) if in_parts else 0.0
        if for_derivative and (loose or in_parts):
            end, last = refine(method, problem, *start, request, support_tol, lam + nudge)
        else:
            end = last = method(problem, *start, request)
        end = end._replace(status=jnp.where(hopeless, Status.NO_MINIMUM.value, end.status))
        params, intercept = (jnp.where(valid, x, jnp.nan) for x in end.point[:2])
        value = loss.value_at(end.point) + regularizer.times(lam, end.point.params)
        solution = Solution(
            params, intercept, lam, value, end.gap, end.residual, end.status, end.steps
        )
        ending = None
        if for_derivative:
            # It only scales the derivative's system, which a search's roughest fits never solve.
            diagonal = problem.null_diagonal
            if not loss.quadratic:
                diagonal = varying_like(diagonal, last.point.value)
                diagonal = when(support_tol < 1, lambda: problem.diagonal(last.point), diagonal)
            memory = None if on_sets else last.memory
            ending = Ending(last.point, memory, diagonal, slack, nudge)
        if lams.ndim == 0:
            return (last.point, last.memory), (solution, ending)
        # A local minimum must not depend on the rest of the path.
        following = (end.point, end.memory) if regularizer.convex and loss.convex else start
        return following, (solution, ending)

    first = _first_point(problem, regularizer, lams.max(), settings)
    sound &= jnp.isfinite(first.value)
    memory = kept if on_sets else problem.regularizer.blank_memory(origin)
    start = first, memory if loss.smooth else Multiplier.blank(origin, memory)
    if lams.ndim == 0:
        (point, memory), found = solve_one(start, lams)
    else:
        order, start = jnp.argsort(-lams), varying_like(start, sound & (lams > 0))
        (point, memory), path = lax.scan(solve_one, start, lams[order])
        found = jax.tree.map(lambda field: field[jnp.argsort(order)], path)
    if restart is not None:
        restart = restart._replace(point=point, model=memory if on_sets else restart.model)
    return found[0], found[1], restart


def _first_point(
    problem: Problem, regularizer: Regularizer, lam: Array, settings: Settings
) -> Point:
    """The caller's start, unless the loss's own is better."""
    loss, own = problem.loss, problem.null
    if regularizer.constrained:
        own = loss.evaluate(regularizer.feasible(loss.start()))
    if settings.init is None:
        return own
    # A constraint may have moved since the last fit.
    if settings.restart is None or regularizer.constrained:
        given = loss.evaluate(regularizer.feasible(settings.init.astype(own.params.dtype)))
    else:
        given = settings.restart.point
    # A start that is worse than none may sit where the loss is flat or overflows.
    costs = [at.value + regularizer.times(lam, at.params) for at in (given, own)]
    return select((costs[0] <= costs[1]) | (settings.max_steps < 1), given, own)


def _near_zero(problem: Problem) -> Array:
    """At λ = 0 any parts of θ will do, but its derivative needs the best. This λ picks those."""
    pull, diagonal = -problem.null.gradient, problem.null_diagonal
    units = jnp.min(diagonal, where=diagonal > 0, initial=jnp.inf) / diagonal.max()
    lam_max = ratio(inner(pull, pull), problem.regularizer(problem.regularizer.feasible(pull)))
    return jnp.nan_to_num(machine_eps(pull) ** 0.6 * lam_max * jnp.sqrt(units), posinf=0)


def _lacks_minimum(loss: Loss, regularizer: Regularizer, unpenalized: Array) -> Array | bool:
    if regularizer.constrained or jax.eval_shape(loss.lacks_minimum) is None:
        return False
    return when(unpenalized, lambda: jnp.asarray(loss.lacks_minimum()), jnp.array(False))


def _choose_step(problem: Problem, solver: str) -> Step:
    if solver == "auto":
        return next(step for step, suits, _ in _STEPS.values() if suits(problem))
    if solver not in _STEPS:
        raise ValueError(f"solver must be one of {['auto', *_STEPS]}, not {solver!r}")
    step, suits, needs = _STEPS[solver]
    if not suits(problem):
        raise ValueError(f"the {solver} solver needs {needs}")
    return step


def _choose_method(problem: Problem, regularizer: Regularizer, solver: str) -> Method:
    """The loop, inside one wrapper for each way in which the problem is not smooth and convex."""
    loss = problem.loss
    method: Method = partial(minimize, _choose_step(problem, solver))
    if not loss.smooth:
        method = partial(douglas_rachford, method)
    if loss.majorant(problem.null.params) is not None:
        method = partial(descend_majorants, method)
    if not regularizer.convex:
        method = partial(majorize_minimize, regularizer, method)
    return partial(best_of_attempts, regularizer, method) if loss.attempts else method
