"""A fit with no tuning: λ from the theory, and a certificate from the data."""

import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric, is_traced
from jaxcons.control import select
from jaxcons.inputs import as_scalar
from jaxcons.losses import Loss
from jaxcons.losses.base import Domain
from jaxcons.noise import Noise
from jaxcons.pytree import Node, static
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import NoGuarantee, as_count, enforce, expect, nonnegative, probability
from jaxcons.solvers import ConvergenceWarning, Solution, solve
from jaxcons.solvers.problem import check_pair
from jaxcons.solvers.solution import is_readable
from jaxcons.solvers.solve import check_options
from jaxcons.theory.certificate import Certificate, certify
from jaxcons.theory.pilots import has_support, refit_on_support
from jaxcons.theory.rates import METHODS, rate
from jaxcons.theory.square_root import square_root_rate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHODS = (*METHODS, "sqrt")
_PROVED = "proved"


class Fit(Node):
    """What `fit` returns.

    The parameters of both solutions are for the loss as it was given. ε, λ, the objectives and
    the gaps are those of the problem that was solved, which is standardized by default.
    """

    loss: Loss
    regularizer: Regularizer
    noise: Noise
    delta: Numeric
    eps: Array
    lam: Array
    solution: Solution  #: The refit, if there is one.
    penalized: Solution  #: The fit at λ.
    standing: str = static()  #: What ε is, in words.

    @property
    def finite_sample(self) -> bool:
        """Whether ε is a proved rate."""
        return self.standing == _PROVED

    @property
    def coefficients(self) -> Array:
        """θ̂ in the units of the user's own columns."""
        return self.loss.coefficients(self.solution.params)

    @property
    def intercept(self) -> Array:
        """The intercept that goes with `coefficients`."""
        return self.solution.intercept

    @cached_property
    def certificate(self) -> Certificate:
        """`certify` for this fit, with its noise and its δ."""
        return certify(self.loss, self.regularizer, self.solution, self.delta, noise=self.noise)

    def predict(self, X: Any = None, **options: Any) -> Array:
        """The loss's own `predict` at the fit: for a GLM, the mean response at the rows of X."""
        if not hasattr(self.loss, "predict"):
            raise ValueError(f"{type(self.loss).__name__} predicts nothing; use `coefficients`")
        inputs = (*(() if X is None else (X,)), self.solution.params)
        intercept = (self.solution.intercept,) if self.loss.intercept else ()
        return self.loss.predict(*inputs, *intercept, **options)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a graphical model's edges, or else the coefficients with their intervals."""
        from jaxcons import plot

        if Domain.SYMMETRIC not in self.loss.domain:
            return self.certificate.plot(ax)
        names, definite = self.loss.axis_names(0), Domain.DEFINITE in self.loss.domain
        return plot.graph(self.coefficients, names, precision=definite, ax=ax)

    def __repr__(self) -> str:
        if not is_readable(self.solution):
            return super().__repr__()
        if self.lam.ndim:
            return f"Fit({self.solution!r}; ε is {self.standing})"
        params = self.solution.params
        advice = "see .certificate" if params.any() else "no column stands out from this much noise"
        return (
            f"Fit({np.count_nonzero(params)} of {params.size} nonzero, λ = {self.lam:.4g}, "
            f"ε = {self.eps:.4g} ({self.standing}); {advice})"
        )


def fit(
    loss: Loss,
    regularizer: Regularizer,
    delta: Any = 0.05,
    alpha: Any = 1.0,
    *,
    noise: Noise | None = None,
    standardize: bool = True,
    refit: bool = False,
    method: str = "tightest",
    seed: int = 0,
    **solve_options: Any,
) -> Fit:
    """Minimize `L_n(θ) + λ R(θ)` at `λ = α ε(n, δ)`.

    That λ keeps the noise out, and shrinks too much to predict well. For prediction pass
    `refit=True`, and for least squares also `method="sqrt"`.

    Args:
        loss: `L_n`, with its data in any units.
        regularizer: R.
        delta: δ, for the rate and for the certificate.
        alpha: α. Theorem 1 needs α ≥ 1; the certificate does not.
        noise: as for `rate`.
        standardize: whether R sees columns of unit spread. A constraint keeps the user's units.
        refit: whether to fit again, with no penalty, on the coefficients that are not zero.
        method: one of those of `rate`; or `"sqrt"`, the square-root lasso, which needs no σ.
        seed: fixes any simulation.
        **solve_options: `tol`, `max_steps` or `solver`, as for `solve`.

    >>> X = jax.random.normal(jax.random.key(0), (200, 4))
    >>> y = 1 + 2 * X[:, 0] + jax.random.normal(jax.random.key(1), (200,))
    >>> fit = jc.fit(losses.GLM(X, y, intercept=True), reg.L1())
    >>> print(fit.certificate.signs, fit.certificate.finite_sample)
    [1 0 0 0] True
    """
    check_pair(loss, regularizer)
    if method not in _METHODS:
        raise ValueError(f"method must be one of {list(_METHODS)}, not {method!r}")
    check_options(solve_options, "solver")
    delta, alpha = as_scalar(delta, "delta"), as_scalar(alpha, "alpha")
    enforce(probability("delta", delta), nonnegative("alpha", alpha))
    noise = loss.default_noise() if noise is None else noise
    expect(noise, Noise, "noise", "noise.SubGaussian(1.0)")

    if refit and not has_support(regularizer, loss.start()):
        raise ValueError(f"refit keeps a fit's zeros, and {regularizer!r:.60} makes none")
    if method == "sqrt" and not noise.independent_samples:
        raise NoGuarantee("method='sqrt' simulates white noise, so the samples must be independent")

    scaled, factors = _standardized(loss) if standardize else (loss, None)
    rescales = factors is not None and regularizer.constrained
    penalty = regularizer.in_units(factors) if rescales else regularizer  # type: ignore[arg-type]
    if method == "sqrt":
        stream = np.uint32(as_count(seed, "seed", 0))
        eps, near = square_root_rate(
            scaled, penalty, delta, alpha, stream, solve_options, to_select=refit
        )
    else:
        eps, near = rate(scaled, penalty, noise, delta, method=method, seed=seed), None
    solution = penalized = solve(scaled, penalty, alpha * eps, init=near, **solve_options)

    if refit:
        solution = refit_on_support(scaled, penalty, penalized, **solve_options)
        if not is_traced(solution) and not solution.converged:
            message = f"the refit {solution.message}. The penalized fit stands in for it"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        solution = select(solution.converged, solution, penalized)
    if factors is not None:
        solution, penalized = (s._replace(params=factors * s.params) for s in (solution, penalized))
    if rescales:
        solution, penalized = (_within(regularizer, loss, s) for s in (solution, penalized))
    standing = _PROVED if noise.finite_sample else "asymptotic"
    if method == "sqrt":
        standing = "a median, only to select by" if refit else "asymptotic, for white noise"
    return Fit(loss, regularizer, noise, delta, eps, penalized.lam, solution, penalized, standing)


@jax.jit
def _within(constraint: Regularizer, loss: Loss, solution: Solution) -> Solution:
    """Rescaling rounds θ off a bound, and puts 0 where a column is constant."""
    params = constraint.feasible(solution.params)
    return solution._replace(params=params, intercept=loss.evaluate(params).intercept)


@jax.jit
def _standardized(loss: Loss) -> tuple[Loss, Array | None]:
    return loss.standardized()
