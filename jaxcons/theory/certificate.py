"""What the data alone shows of θ*, and of a fit's expected loss."""

import dataclasses
import html
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxcons.arrays import is_traced, machine_eps, widened
from jaxcons.inputs import as_parameter, as_scalar
from jaxcons.losses import Loss
from jaxcons.losses.base import Domain
from jaxcons.noise import Bootstrap, Noise
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import (
    NoGuarantee,
    Requirement,
    as_count,
    enforce,
    expect,
    finite,
    probability,
)
from jaxcons.solvers import Solution
from jaxcons.solvers.problem import check_pair
from jaxcons.theory import report
from jaxcons.theory.excess import OverBall, over_ball
from jaxcons.theory.intervals import Intervals, Request, intervals_for
from jaxcons.theory.intervals.base import FOR_EXCESS, FOR_INTERVALS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TRUTH = "θ* means the minimizer of the expected loss"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """Statements that hold together with probability `1 − δ`. Print it for a report.

    θ* minimizes the expected loss. The arrays are NumPy, shaped like θ, in the user's units.
    """

    coefficients: np.ndarray  #: The fit.
    intercept: np.ndarray | None
    names: np.ndarray
    delta: float
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]  #: Why anything is infinite, or only asymptotic.
    _intervals: Intervals
    _ball: OverBall | None
    _noise_is_proved: bool
    _listed: np.ndarray  #: A mask of the entries that are not repeats.
    _in_doubt: np.ndarray  #: And of those whose signs are not known beforehand.

    @property
    def lower(self) -> np.ndarray:
        """`lower ≤ θ* ≤ upper`, in every entry at once."""
        return self._intervals.lower

    @property
    def upper(self) -> np.ndarray:
        """See `lower`."""
        return self._intervals.upper

    @property
    def intercept_interval(self) -> tuple[Any, Any]:
        """The same for the intercept."""
        return self._intervals.intercept

    @property
    def signs(self) -> np.ndarray:
        """±1 where the interval leaves out 0, and 0 where the sign is undecided."""
        return (self.lower > 0).astype(int) - (self.upper < 0)

    @property
    def finite_sample(self) -> bool:
        """Whether all of it is proved at this sample size. If not, some of it is asymptotic."""
        return self._noise_is_proved and self._intervals.finite_sample

    def excess_loss(self, rho: Any = np.inf) -> Any:
        """A bound on `L(θ̂) − L(θ)` for every θ with `R(θ) ≤ ρ`; by default, for every θ.

        θ is as the loss takes it, so it is standardized only if the loss was built so.
        """
        rho = np.asarray(as_parameter(rho, "rho"), float)
        enforce(Requirement("rho", "be non-negative", rho, rho >= 0))
        within = np.full(rho.shape, np.inf) if self._ball is None else self._ball(rho)
        return np.minimum(within, self._intervals.excess)[()]

    @property
    def vacuous(self) -> bool:
        """Whether no sign is certified, and the excess loss may be as bad as the null model's."""
        return not self.signs[self._in_doubt].any() and self._headline().vacuous

    def to_dataframe(self) -> Any:
        """A pandas frame with a row per coefficient."""
        import pandas as pd

        columns = {"fit": self.coefficients, "lower": self.lower, "upper": self.upper}
        listed = {name: x[self._listed] for name, x in {**columns, "sign": self.signs}.items()}
        return pd.DataFrame(listed, index=self.names[self._listed])

    def plot(self, ax: "Axes | None" = None, *, most: int = 25) -> "Axes":
        """Draw the coefficients with their intervals.

        Of more than `most`, those with certified signs come first, and then those that the fit
        keeps. A precision matrix's diagonal, whose sign is known, is left out.

        >>> loss = losses.GLM([[1.0], [1.0], [1.0], [1.0]], [2.9, 3.1, 3.0, 3.0])
        >>> jc.certify(loss, reg.L1(), jc.solve(loss, reg.L1(), 0.5)).plot().get_title("left")
        'Simultaneous 95% intervals, proved'
        """
        from jaxcons import plot

        rows = self._rows(self._in_doubt if self._in_doubt.any() else self._listed)
        shown = report.most_telling(rows, as_count(most, "most", 1))
        kind = "proved" if self.finite_sample else "asymptotic"
        title = f"Simultaneous {100 * (1 - self.delta):.6g}% intervals, {kind}"
        title = title if self._intervals.method else "No intervals"
        if len(shown.fit) < len(rows.fit):
            title += f" ({most:,} of {len(rows.fit):,})"
        return plot.coefficients(
            shown.fit, shown.lower, shown.upper, shown.names, title=title, ax=ax
        )

    def __repr__(self) -> str:
        last = None
        if self.intercept is not None and self.intercept.size == 1:
            low, high = np.ravel(self.intercept_interval)
            last = ("(intercept)", self.intercept.item(), low, high)
        return report.write(
            self.delta,
            self.finite_sample,
            self.vacuous,
            self._intervals.method,
            self._rows(self._listed),
            self.signs[self._in_doubt],
            last,
            self._headline(),
            self.notes,
            self.assumptions,
        )

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def _rows(self, mask: np.ndarray) -> report.Rows:
        columns = self.names, self.coefficients, self.lower, self.upper
        return report.Rows(*(column[mask] for column in columns))

    def _headline(self) -> report.Excess:
        """The bound over every θ if there is one, and else over those no larger than the fit."""
        whole, ball = self._intervals, self._ball
        if whole.excess < np.inf or ball is None:
            return report.Excess(whole.excess, np.inf, whole.null_excess, whole.finite_sample)
        bound = float(self.excess_loss(ball.own_size))
        return report.Excess(bound, ball.own_size, ball.null_excess, self._noise_is_proved)


def certify(
    loss: Loss,
    regularizer: Regularizer,
    solution: Solution,
    delta: Any = 0.05,
    *,
    noise: Noise | None = None,
    asymptotic: bool = True,
) -> Certificate:
    """Simultaneous intervals for θ*, and a bound on the excess loss of a fit at any λ.

    For least squares the intervals are `θ̂ − H⁻¹∇L_n(θ̂) ± t s √((H⁻¹)ⱼⱼ / n)`, by Student's t
    and Bonferroni's inequality. It computes in float64, and cannot be traced.

    Args:
        loss: `L_n`, with its data.
        regularizer: R, which sets the balls of `excess_loss`.
        solution: one fit. It need not have converged, and may be a refit.
        delta: δ, for all the statements together.
        noise: as for `rate`.
        asymptotic: whether to give asymptotic statements where there are no proved ones.

    >>> loss = losses.GLM([[1.0], [1.0], [1.0], [1.0]], [2.9, 3.1, 3.0, 3.0])
    >>> cert = jc.certify(loss, reg.L1(), jc.solve(loss, reg.L1(), 0.5))
    >>> print(cert.lower.round(2), cert.upper.round(2), cert.signs)
    [2.85] [3.15] [1]
    """
    check_pair(loss, regularizer)
    expect(solution, Solution, "solution", "jc.solve(loss, regularizer, lam)")
    if is_traced((loss, regularizer, solution, delta, noise)):
        raise ValueError("a certificate cannot be traced: return the fit, and certify it outside")
    if solution.params.shape != loss.params_shape:
        raise ValueError(
            f"solution must be one fit with params of shape {loss.params_shape}, "
            f"not {solution.params.shape}"
        )
    delta = as_scalar(delta, "delta")
    enforce(probability("delta", delta), finite("solution.params", solution.params))
    if noise is not None:
        expect(noise, Noise, "noise", "noise.SubGaussian(1.0)")
    names = report.labels(loss.names, loss.params_shape)
    precision = machine_eps(jax.eval_shape(type(loss).start, loss))
    with jax.enable_x64(True):
        loss, regularizer, solution = widened((loss, regularizer, solution))
        # Rounding may have left θ just outside a bound.
        inside = regularizer.feasible(solution.params)
        if np.allclose(inside, solution.params, rtol=4 * precision, atol=0):
            solution = solution._replace(params=inside)
        return _certify(
            loss, regularizer, solution, float(delta), noise, asymptotic, names, precision
        )


def _certify(
    loss: Loss,
    regularizer: Regularizer,
    solution: Solution,
    delta: float,
    noise: Noise | None,
    asymptotic: bool,
    names: np.ndarray,
    precision: float,
) -> Certificate:
    params, intercept, notes = np.asarray(solution.params), np.asarray(solution.intercept), []
    intervals = Intervals.unbounded(params.shape)
    ball, left = None, delta * FOR_EXCESS
    try:
        _require_digits(loss, precision)
        if noise is None:
            # A link that is not canonical has no rate, but its sandwich intervals hold.
            has_rate = (glm := loss.as_glm()) is None or glm.family.canonical
            noise = loss.default_noise() if has_rate else Bootstrap()
        if not (noise.finite_sample or asymptotic):
            raise NoGuarantee("the noise model is asymptotic, and that was declined")
    except NoGuarantee as reason:
        noise = None
        notes.append(f"Nothing is certified: {reason}.")

    if noise is not None:
        try:
            request = Request(
                params, intercept, noise, delta * FOR_INTERVALS, left, asymptotic, precision
            )
            if (found := intervals_for(loss, request)) is None:
                left = delta
                raise NoGuarantee(f"none is known for this {type(loss).__name__} loss")
            intervals = found
        except NoGuarantee as reason:
            notes.append(f"No intervals: {reason}.")
        try:
            ball = over_ball(loss, regularizer, solution, noise, left)
        except NoGuarantee as reason:
            notes.append(f"No bound on the excess loss from R: {reason}.")

    listed = np.ones(params.shape, bool)
    listed = np.triu(listed) if Domain.SYMMETRIC in loss.domain else listed
    return Certificate(
        np.asarray(loss.coefficients(solution.params)),
        intercept if loss.intercept else None,
        names,
        delta,
        (*(() if noise is None else _assumptions(loss, noise)), *intervals.assumptions),
        (*intervals.notes, *notes),
        intervals,
        ball,
        noise is not None and noise.finite_sample,
        listed,
        np.triu(listed, 1) if Domain.DEFINITE in loss.domain else listed,
    )


def _require_digits(loss: Loss, precision: float) -> None:
    if (glm := loss.as_glm()) is not None and glm.quadratic:
        y = np.asarray(glm.y)[np.asarray(glm.samples().weights) > 0]
        if np.any(np.ptp(y, axis=0) < 1e3 * precision * np.abs(y).max(axis=0)):
            raise NoGuarantee(
                "y varies by little more than its rounding; center it, or use float64"
            )


def _assumptions(loss: Loss, noise: Noise) -> tuple[str, ...]:
    if own := loss.own_assumption(noise):
        return own, _TRUTH
    stated = {
        f"the noise is {noise.assumption}": True,
        "the entries of one sample are independent too, with the same law": (
            _relies_on_independent_tasks(loss, noise)
        ),
        "X and the weights do not depend on the noise": (
            loss.as_glm() is not None and not noise.adaptive_design
        ),
        _TRUTH: True,
    }
    return tuple(filter(stated.get, stated))


def _relies_on_independent_tasks(loss: Loss, noise: Noise) -> bool:
    try:
        source = loss.noise_map()
    except NoGuarantee:
        return False
    by_the_model = source.independent(noise.independent_tasks) and not source.independent(None)
    return by_the_model and source.noise_shape(loss.start())[1] > 1
