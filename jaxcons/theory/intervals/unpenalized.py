"""The fit with no penalty, on which intervals are centered when there are enough samples.

For least squares it is exactly the debiased estimate `θ̂ − H⁻¹ ∇L_n(θ̂)`.
"""

from typing import NamedTuple, Self

import numpy as np

from jaxcons.theory.intervals.base import Intervals, Request
from jaxcons.theory.intervals.model import Basis, Model, Task, Terms

_FLAT = 1e-13
_SEPARATED = 1e-7  # The share of the curvature that is left when every sample is fitted.
_IDENTIFIED = 1e-7
_ROUNDING = 1e-13


class TaskFit(NamedTuple):
    """One task, in coordinates in which its Hessian H is the identity."""

    task: Task
    terms: Terms
    columns: np.ndarray  #: `(n, rank)`: the change in η along each coordinate.
    contrasts: np.ndarray  #: `(coefficients, rank)`: the change in the user's coefficients.
    estimate: np.ndarray  #: Of the user's coefficients.
    gradient: np.ndarray
    least_curvature: float  #: The least eigenvalue of H, for orthonormal columns.
    distance: float  #: From the penalized fit.
    gain: float  #: How much lower the loss is than the penalized fit's.
    null_gain: float  #: And than the null model's.

    @property
    def sensitivity(self) -> np.ndarray:
        """How far the estimates can move if every response changes by its own size."""
        size = np.sqrt(self.task.weights @ (self.task.y**2 + self.task.offset**2))
        return size * np.linalg.norm(self.contrasts, axis=1)


class Margins(NamedTuple):
    """What one kind of interval adds to the fit."""

    half_widths: np.ndarray  #: `(tasks, coefficients)`.
    #: Per task, bounds on the noise in the gradient, and on its product with the fit's error.
    noise: np.ndarray
    overfit: np.ndarray
    method: str
    finite_sample: bool
    notes: tuple[str, ...] = ()


class Unpenalized(NamedTuple):
    """The fits of all tasks. The intercept, if there is one, is the last coefficient."""

    model: Model
    basis: Basis
    identified: np.ndarray
    tasks: list[TaskFit]
    precision: float

    @classmethod
    def of(cls, model: Model, slopes: np.ndarray, request: Request) -> Self:
        X = model.with_intercept(model.X)
        basis = Basis.of(X, model.weights, request.precision)
        contrasts = model.in_user_units(basis.rotation)
        sizes = np.linalg.norm(model.in_user_units(np.eye(X.shape[1])), axis=1)
        unseen = np.linalg.norm(model.in_user_units(basis.null), axis=1)

        def fit(task: Task, penalized: np.ndarray) -> TaskFit:
            best = task.minimize(basis.columns, penalized)
            terms = task.at(basis.columns @ best)
            values, vectors = np.linalg.eigh(task.hessian(basis.columns, terms))
            values = np.maximum(values, _FLAT * values.max(initial=np.finfo(float).tiny))
            whitening = vectors / np.sqrt(values)
            columns, move = basis.columns @ whitening, penalized - basis.columns @ best
            constant = model.with_intercept(X[:, :0])
            null = task.at(constant @ task.minimize(constant, penalized))
            return TaskFit(
                task,
                terms,
                columns,
                contrasts @ whitening,
                contrasts @ best,
                task.gradient(columns, terms),
                values.min(initial=np.inf),
                np.sqrt(task.weights * terms.curvature @ move**2),
                task.at(penalized).value - terms.value,
                null.value - terms.value,
            )

        fits = list(map(fit, model.tasks, model.predictors(slopes, request.intercept)))
        return cls(
            model,
            basis,
            unseen <= max(_IDENTIFIED, 100 * request.precision) * sizes,
            fits,
            max(_ROUNDING, request.precision),
        )

    @property
    def rank(self) -> int:
        return self.basis.columns.shape[1]

    @property
    def claims(self) -> int:
        """How many intervals share δ."""
        return max(1, int(self.identified.sum())) * len(self.tasks)

    @property
    def separated(self) -> bool:
        """Whether some task is fitted perfectly by coefficients that run off to infinity."""
        return any(
            fit.task.family.concordance > 0 and fit.terms.value < _SEPARATED * fit.null_gain
            for fit in self.tasks
        )

    def intervals(self, margins: Margins, shape: tuple[int, ...]) -> Intervals:
        """The intervals, and a bound on the penalized fit's excess loss.

        With θ̃ this fit, `L(θ̂) − L(θ*) = [L_n(θ̂) − L_n(θ̃)] + <W, θ̂ − θ̃> + [L(θ̃) − L(θ*)]`.
        """
        estimates = np.array([fit.estimate for fit in self.tasks]).T
        rounding = self.precision * np.array([fit.sensitivity for fit in self.tasks])
        half_widths = np.where(self.identified, margins.half_widths + rounding, np.inf).T
        lower, upper, p = estimates - half_widths, estimates + half_widths, shape[0]
        gains, distances = np.array([(fit.gain, fit.distance) for fit in self.tasks]).T
        finite = np.isfinite(margins.noise).all()
        excess = (
            np.sum(gains + margins.noise * distances + margins.overfit).clip(min=0)
            if finite
            else np.inf
        )
        note = "A column that is constant, or a combination of others, has no interval."
        return Intervals(
            lower[:p].reshape(shape),
            upper[:p].reshape(shape),
            margins.method,
            margins.finite_sample,
            (lower[p].reshape(shape[1:]), upper[p].reshape(shape[1:]))
            if self.model.has_intercept
            else (-np.inf, np.inf),
            notes=margins.notes + (note,) * (not self.identified[:p].all()),
            excess=float(excess),
            null_excess=sum(fit.null_gain for fit in self.tasks),
        )
