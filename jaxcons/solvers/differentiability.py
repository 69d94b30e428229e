"""Whether a fit has a derivative, and whether it can be computed."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import inner, machine_eps, root
from jaxcons.losses.base import Loss
from jaxcons.pytree import Node
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import expect
from jaxcons.saddle import Block
from jaxcons.solvers.derivative import Fitted
from jaxcons.solvers.problem import check_pair
from jaxcons.solvers.program import Settings, pose, solve_each
from jaxcons.solvers.solution import Solution, is_readable
from jaxcons.solvers.solve import DEFAULT_MAX_STEPS

_FAULTS = {
    "converged": "the fit did not converge, so its derivative is rough, or zero if it failed",
    "smooth": "the fit is on a kink, where the derivative differs from one side to the other",
    "unique": "other parameters fit as well, so the derivative is that of a least-squares solution",
    "solved": "the derivative's linear system was not solved; standardize, or use float64",
}


class Differentiability(Node):
    """What `differentiability` found. If the fit did not converge, every flag is False.

    >>> twins = losses.GLM([[1.0, 1.0], [2.0, 2.0]], [1.0, 3.0])
    >>> path = jc.solve_path(twins, reg.L1(), [5.0, 0.5])
    >>> print(jc.differentiability(twins, reg.L1(), path).unique)
    [ True False]
    """

    converged: Array
    smooth: Array  #: No coefficient, tie or singular value is about to appear or to vanish.
    unique: Array  #: The objective is curved along every direction in which θ is free to move.
    solved: Array  #: The linear system could be solved, or shown to be singular.
    residual: Array  #: The share of a random right-hand side that the solution left.

    @property
    def ok(self) -> Array:
        """Whether the derivative exists, and is what `jax.grad` gives."""
        return self.converged & self.smooth & self.unique & self.solved

    @property
    def message(self) -> str:
        """The findings in words. A batch has a line per fault."""
        converged, lines = np.asarray(self.converged), []
        for name, meaning in _FAULTS.items():
            faulty = ~np.asarray(getattr(self, name)) & (converged | (name == "converged"))
            if faulty.any():
                lines.append(
                    f"{faulty.sum()} of {faulty.size} fits: " * (faulty.ndim > 0) + meaning
                )
        return "\n".join(lines) or "differentiable"

    def __repr__(self) -> str:
        return f"Differentiability({self.message})" if is_readable(self) else super().__repr__()


def differentiability(
    loss: Loss, regularizer: Regularizer, solution: Solution
) -> Differentiability:
    """Whether `θ̂ = prox(θ̂ − t ∇L_n(θ̂), t λ)` fixes θ̂ as a smooth function of the inputs.

    That needs a prox that is smooth there, and a linear system that is not singular. Both are
    tested along a random direction. It works under `jit` and `vmap`, and for a whole path.

    >>> loss = losses.GLM([[1.0, 0.0], [0.0, 1.0]], [3.0, 0.5])
    >>> path = jc.solve_path(loss, reg.L1(), [0.5, 0.25])  # θ₂ leaves zero at λ = 0.25.
    >>> print(jc.differentiability(loss, reg.L1(), path).ok)
    [ True False]
    """
    check_pair(loss, regularizer)
    expect(solution, Solution, "solution", "jc.solve(loss, regularizer, lam)")
    return _examine(*lax.stop_gradient((loss, regularizer, solution)))


@jax.jit
def _examine(loss: Loss, regularizer: Regularizer, solution: Solution) -> Differentiability:
    if solution.lam.ndim:
        return lax.map(partial(_examine, loss, regularizer), solution)
    # A solution does not keep the multipliers, so the solver resumes from it.
    posed, penalty, init, total = pose(loss, regularizer, solution.params)
    budget = jnp.where(solution.converged, DEFAULT_MAX_STEPS, 0)
    given = posed, penalty, solution.lam, Settings(budget, init=init)
    resumed, ending, _ = solve_each("auto", *given, for_derivative=True, local=True)
    objective, at = Fitted.locate(posed, penalty, solution.lam, ending)
    saddle = objective.saddle()

    # A random pull on θ can be balanced only if no direction that changes θ is flat.
    curvature = total(jnp.ones_like(resumed.params) / objective.step)
    pull = root(jnp.abs(curvature)) * _random_like(solution.params)
    pulls = jax.grad(lambda x: inner(pull, total(saddle.params(x))))(at.variables)
    residual, singular = objective.linearized(at).q(pulls)[1]
    small = residual <= machine_eps(residual) ** 0.4

    if len(saddle.blocks) == 1:
        smooth = _is_smooth(saddle.blocks[0], at.arguments[0], check_derivative=True)
    else:
        # A term at its limit is no kink if others can take over, so R is tested as a whole.
        (whole,) = Regularizer.saddle(objective.penalty, pull, solution.lam, objective.step).blocks
        slope = ending.point.gradient if posed.smooth else ending.memory.slope
        smooth = _is_smooth(whole, ending.point.params - objective.step * slope)
        smooth &= posed.smooth or _is_smooth(saddle.blocks[-1], at.arguments[-1])
    converged = solution.converged & jnp.isfinite(resumed.objective)
    flags = (converged & flag for flag in (smooth, small | ~singular, small | singular))
    return Differentiability(converged, *flags, residual)  # type: ignore[call-arg]


def _is_smooth(block: Block, v: Array, check_derivative: bool = False) -> Any:
    """Whether the prox has one slope on both sides of v, and perhaps whether JAX finds that."""
    eps, unit = machine_eps(v), jnp.sqrt(block.step)
    size = root(jnp.mean((v / unit) ** 2))
    shift = eps**0.5 * size * unit * _random_like(v)
    before, here, after = lax.map(block.land, jnp.stack([v - shift, v, v + shift]))
    slope = jax.jvp(block.land, (v,), (shift,))[1] if check_derivative else (after - before) / 2
    errors = jnp.stack([after - here - slope, here - before - slope]) / unit
    return root(inner(errors, errors)) <= (0.02 * eps**0.5 + 16 * eps * v.size**0.5) * size


def _random_like(like: Array) -> Array:
    """Entries of either sign, none of them small."""
    draws = jax.random.uniform(jax.random.key(0), like.shape, like.dtype, -1, 1)
    return draws + jnp.sign(draws)
