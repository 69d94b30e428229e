"""Intervals that hold at every sample size. They rest on `∇L = ∇L_n + W`, with W linear in e."""

import numpy as np
import scipy

from jaxcons.losses import GLM
from jaxcons.noise import Noise
from jaxcons.regularizers import L1, L2, Norm
from jaxcons.requirements import NoGuarantee
from jaxcons.theory.intervals.base import SLOPES_ONLY, Request
from jaxcons.theory.intervals.unpenalized import Margins, Unpenalized
from jaxcons.theory.rates import map_rate

_EXCEEDANCES = 100  # Of a simulated level, which is valid for any number of draws.


def least_squares(fit: Unpenalized, request: Request) -> Margins:
    """The error of least squares is `H⁻¹ W`, so each coefficient's is a sum `aᵀe`."""
    noise, weights, first = request.noise, fit.model.weights, fit.tasks[0]
    tasks, freedom = len(fit.tasks), fit.model.samples - fit.rank
    influence = first.columns @ first.contrasts.T
    lengths = np.sqrt(weights**2 @ influence**2)

    if noise.allows_t_tests and np.ptp(weights[weights > 0]) == 0:
        # The residuals are independent of the error, and misfit only makes them larger.
        sigmas = np.array([np.linalg.norm(f.terms.residual) for f in fit.tasks]) / freedom**0.5
        levels = scipy.stats.t.isf(request.delta / (2 * fit.claims), freedom) * sigmas
        squares = scipy.stats.f.isf(request.excess_delta / tasks, max(fit.rank, 1), freedom)
        radii = sigmas * np.sqrt(squares * np.sum(weights**2 @ first.columns**2))
        method = "least squares, with Student's t"
        return Margins(np.outer(levels, lengths), radii, radii**2 / 2, method, True)

    if noise.adaptive_design:
        return _with_adaptive_design(fit, request, influence)
    units = np.where(fit.identified & (lengths > 0), lengths, np.inf)
    level = _level(fit, influence / units, L1(), noise, request.delta)
    try:
        radii = np.full(tasks, _level(fit, first.columns, L2(), noise, request.excess_delta))
    except NoGuarantee:  # The smaller share of δ may be too small for this noise.
        radii = np.full(tasks, np.inf)
    half_widths = np.tile(level * lengths, (tasks, 1))
    return Margins(half_widths, radii, radii**2 / (2 * tasks), "least squares", True)


def self_concordant(fit: Unpenalized, request: Request) -> Margins | None:
    """Where `|A‴| ≤ k A″`, a small gradient puts θ* near; None if it is not small enough.

    In the norm of the Hessian H at the fit, let D be k times the longest row of X, and
    `u = D (‖∇L_n‖ + ‖W‖)`. If u < 1, θ* is within `−log(1 − u) / D`.
    """
    k, counted = fit.tasks[0].task.family.concordance, fit.model.weights > 0
    if k == np.inf or request.noise.adaptive_design or fit.rank == 0:
        return None
    # H depends on the noise, so the event is stated for the fixed orthonormal columns.
    level = _level(
        fit, fit.basis.columns, L2(), request.noise, request.delta + request.excess_delta
    )
    noise = level / np.sqrt([f.least_curvature for f in fit.tasks])
    pulls = noise + [np.linalg.norm(f.gradient) for f in fit.tasks]
    reach = k * np.array([np.linalg.norm(f.columns[counted], axis=1).max() for f in fit.tasks])
    if not np.all(reach * pulls < 1):
        return None
    radii = -np.log1p(-reach * pulls) / reach
    half_widths = radii[:, None] * [np.linalg.norm(f.contrasts, axis=1) for f in fit.tasks]
    return Margins(
        half_widths, noise, pulls * radii, "maximum likelihood, by self-concordance", True
    )


def _with_adaptive_design(fit: Unpenalized, request: Request, influence: np.ndarray) -> Margins:
    """Here H depends on the noise. So bound W in the user's own columns, and then apply `H⁻¹`."""
    model, p = fit.model, len(fit.model.spreads)
    X = model.X * model.spreads + model.means
    responses = np.array([f.task.y for f in fit.tasks]).T
    loss = GLM(X, responses, intercept=model.has_intercept, weights=model.weights)
    level = float(map_rate(loss, loss.noise_map(), L1(), request.noise, request.delta))
    slopes = fit.tasks[0].contrasts[:p]
    half_widths = np.full((len(fit.tasks), influence.shape[1]), np.inf)
    half_widths[:, :p] = level * np.abs(slopes @ slopes.T).sum(axis=1)
    unknown = np.full(len(fit.tasks), np.inf)
    return Margins(
        half_widths,
        unknown,
        unknown,
        "least squares, with Azuma's inequality",
        True,
        (SLOPES_ONLY,) * model.has_intercept,
    )


def _level(fit: Unpenalized, columns: np.ndarray, norm: Norm, noise: Noise, delta: float) -> float:
    """A level for the dual norm of `columnsᵀ (weights ∘ e)`, over all tasks."""
    if not columns.any():
        return 0.0
    family, weights = fit.tasks[0].task.family, fit.model.weights
    responses = np.array([f.task.y - (family.concordance == 0) * f.task.offset for f in fit.tasks])
    loss = GLM(columns, responses.T, weights=weights)
    return float(map_rate(loss, loss.noise_map(), norm, noise, delta, exceedances=_EXCEEDANCES))
