"""What a solver returns."""

import enum
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from jax import Array

from jaxcons.arrays import is_traced
from jaxcons.losses import Loss
from jaxcons.pytree import Node
from jaxcons.regularizers import Regularizer

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ConvergenceWarning(UserWarning):
    """A plain call returned a fit that did not converge."""


class Status(enum.IntEnum):
    """Why a solver stopped. `Solution.status` holds these as integers.

    >>> bool(jc.solve(losses.GLM([[1.0]], [1.0]), reg.L1(), 0.5).status == jc.Status.OPTIMAL)
    True
    """

    OPTIMAL = 0
    STATIONARY = 1
    MAX_STEPS = 2
    STALLED = 3
    NO_MINIMUM = 4
    INVALID_INPUT = 5


_MEANINGS = {
    Status.OPTIMAL: "optimal: the duality gap is within the tolerance",
    Status.STATIONARY: (
        "stationary: the residual is within the tolerance, but no gap shows the fit to be optimal"
    ),
    Status.MAX_STEPS: "did not converge within max_steps; raise max_steps, or loosen tol",
    Status.STALLED: (
        "did not converge: progress stalled at the limit of {dtype} precision; loosen tol, or "
        "use float64 data with JAX_ENABLE_X64=1 if this was float32"
    ),
    Status.NO_MINIMUM: (
        "did not converge: no minimum exists, since the loss keeps falling along unpenalized "
        "coordinates, as under perfect or quasi-complete separation or with a singular covariance; "
        "penalize them with lam > 0 and positive weights"
    ),
    Status.INVALID_INPUT: (
        "invalid input: a NaN, an infinity or an overflow in {dtype}, a negative lam or weight, "
        "or a response outside the family's range"
    ),
}


class Solution(Node):
    """A fit `θ̂` and what is known of it. A path or a `vmap` adds a leading axis to each field.

    >>> solution = jc.solve(losses.GLM([[1.0]], [1.0]), reg.L1(), 0.25)
    >>> print(solution.params.round(4), solution.converged)
    [0.75] True
    """

    params: Array
    intercept: Array  #: One per task; 0 if the loss has none.
    lam: Array
    objective: Array  #: `L_n(θ̂) + λ R(θ̂)`.
    gap: Array  #: An upper bound on the objective less its minimum: the paper's ξ.
    residual: Array  #: The length of a proximal gradient step, in the units of `tol`.
    status: Array
    steps: Array

    #: The loss's `names`, for plots. Like those, they are no part of the pytree.
    names: ClassVar[tuple[tuple[str, ...] | None, ...]] = ()

    @property
    def converged(self) -> Array:
        """Whether the tolerance was met."""
        return self.status <= Status.STATIONARY.value

    @property
    def message(self) -> str:
        """The status in words, with what to try next. A batch has a line per status."""
        status = np.asarray(self.status)
        if status.ndim:
            counts = zip(*np.unique(status, return_counts=True), strict=True)
            return "\n".join(f"{n} of {status.size} fits: {self._meaning(s)}" for s, n in counts)
        text = f"{self._meaning(status)} (gap {self.gap:.2g}, residual {self.residual:.2g})"
        if status == Status.OPTIMAL and not np.any(np.asarray(self.params)):
            text += "; every coefficient is zero: compare lam with lambda_max"
        return text

    def plot(self, ax: "Axes | None" = None, *, names: Any = None) -> "Axes":
        """Draw a path against λ; or one fit's coefficients, or its graph if θ is symmetric.

        `names` has one for each entry or row of θ, such as a data frame's `columns`.

        >>> path = jc.solve_path(losses.GLM([[1.0, 0.0], [0.0, 1.0]], [3.0, 0.5]), reg.L1(), [1, 2])
        >>> path.plot(names=["dose", "age"]).get_xscale()
        'log'
        """
        from jaxcons.solvers.figures import draw_fit

        return draw_fit(self, names, ax)

    def plot_convergence(
        self,
        loss: Loss,
        regularizer: Regularizer,
        *,
        label: str | None = None,
        ax: "Axes | None" = None,
        **solve_options: Any,
    ) -> "Axes":
        """Draw the gap against the steps, or the residual if the problem has no gap.

        The solver keeps no history, so this solves again at this λ with up to 25 budgets. They
        share one compiled program. Each point is a run of its own, so the curve may rise in places.
        `solve_options` are those of `solve`, and `label` names the curve.

        >>> loss = losses.GLM([[1.0, 0.0], [0.0, 1.0]], [3.0, 0.5])
        >>> jc.solve(loss, reg.L1(), 0.5).plot_convergence(loss, reg.L1()).get_ylabel()
        'duality gap'
        """
        from jaxcons.solvers.figures import draw_convergence

        return draw_convergence(self, loss, regularizer, solve_options, label, ax)

    def _meaning(self, status: np.ndarray) -> str:
        return _MEANINGS[Status(int(status))].format(dtype=self.params.dtype)

    def __repr__(self) -> str:
        if not is_readable(self):
            return super().__repr__()
        if self.status.ndim:
            return f"Solution(params of shape {self.params.shape}; {self.message})"
        return (
            f"Solution({np.count_nonzero(self.params)} of {self.params.size} nonzero, "
            f"objective {self.objective:.6g}, {self.steps} steps; {self.message})"
        )


def is_readable(result: Node) -> bool:
    """Whether a result holds numbers, and not the tracers or placeholders of a transform."""
    leaves = jax.tree.leaves(result)
    numbers = all(isinstance(leaf, Array | np.ndarray | np.generic) for leaf in leaves)
    return bool(leaves) and numbers and not is_traced(leaves)
