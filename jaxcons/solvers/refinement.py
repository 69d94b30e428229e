"""Going on past a loose tolerance, since a derivative is wrong if the support is."""

import jax.numpy as jnp
from jax import Array, lax

from jaxcons.arrays import varying_like
from jaxcons.control import across_lanes, select
from jaxcons.losses.base import Point
from jaxcons.solvers.loop import Method, Progress, Request, unstarted
from jaxcons.solvers.problem import Problem
from jaxcons.solvers.solution import Status


def refine(
    method: Method,
    problem: Problem,
    start: Point,
    memory: object,
    request: Request,
    tight: Array,
    lam: Array,
) -> tuple[Progress, Progress]:
    """Where `method` stops as requested, and where it stops when it goes on to `tight` at `lam`.

    Both runs are passes of one loop, so that the method is compiled once.
    """
    goes_on = (request.tol > tight) | (request.lam < lam)

    def advance(state: tuple[Array, Progress, Progress]) -> tuple[Array, Progress, Progress]:
        count, asked, before = state
        further = request._replace(
            lam=lam,
            tol=jnp.full_like(request.tol, tight),
            max_steps=request.max_steps - asked.steps,
            valid=request.valid & (asked.status <= Status.STATIONARY.value) & goes_on,
            local=True,
        )
        current = select(count == 0, request, further)
        end = method(problem, before.point, before.memory, current)
        return count + 1, select(count == 0, end, asked), select(current.valid, end, before)

    first = varying_like(unstarted(start, memory, request.valid), request.valid)
    passes = 1 + across_lanes(goes_on)
    return lax.while_loop(lambda state: state[0] < passes, advance, (0 * passes, first, first))[1:]
