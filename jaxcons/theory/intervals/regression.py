"""Choose the intervals for a GLM: proved ones where they exist, and else asymptotic ones."""

import numpy as np

from jaxcons.losses import GLM, Loss
from jaxcons.requirements import NoGuarantee
from jaxcons.theory.intervals.base import Intervals, Request, intervals_for
from jaxcons.theory.intervals.debiased import debiased
from jaxcons.theory.intervals.model import Model
from jaxcons.theory.intervals.proved import least_squares, self_concordant
from jaxcons.theory.intervals.sandwich import sandwich
from jaxcons.theory.intervals.unpenalized import Unpenalized

# With fewer samples per column, the unpenalized fit is too wild for a normal approximation.
_FOR_LEAST_SQUARES, _FOR_OTHER_FAMILIES = 2, 5


@intervals_for.register
def _(loss: Loss, request: Request) -> Intervals | None:
    """For every loss that registers none of its own."""
    if (glm := loss.as_glm()) is None:
        return None
    if glm is not loss and request.noise.adaptive_design:
        raise NoGuarantee("a basis that is scaled by all of the samples is not known from the past")
    found = _of_glm(glm, request._replace(params=request.params.reshape(glm.params_shape)))
    shape = loss.params_shape
    return found._replace(lower=found.lower.reshape(shape), upper=found.upper.reshape(shape))


def _of_glm(loss: GLM, request: Request) -> Intervals:
    if not loss.family.entrywise:
        raise NoGuarantee("adding a number to a row of θ changes nothing, so θ* is not unique")
    model, noise = Model.of(loss), request.noise
    n, columns = model.samples, len(model.spreads) + model.has_intercept
    proves = noise.finite_sample and loss.family.canonical
    reason = (
        "the noise model is asymptotic" if loss.family.canonical else "the link is not canonical"
    )

    needed = columns * (_FOR_LEAST_SQUARES if loss.quadratic else _FOR_OTHER_FAMILIES)
    if proves and loss.quadratic:  # Only an unknown σ needs a residual.
        needed = columns + noise.allows_t_tests
    if n >= needed:
        fit = Unpenalized.of(model, np.asarray(loss.coefficients(request.params)), request)
        if proves and loss.quadratic:
            return fit.intervals(least_squares(fit, request), loss.params_shape)
        if proves and (found := self_concordant(fit, request)):
            return fit.intervals(found, loss.params_shape)
        if not fit.separated:
            reason = "there are too few samples for a proved interval" if proves else reason
            request.allow_asymptotic(reason)
            return fit.intervals(sandwich(fit, request, reason), loss.params_shape)
        reason = "the columns separate the responses"
    else:
        reason = f"{n} samples are too few to fit {columns} coefficients with no penalty"
    request.allow_asymptotic(reason)
    if noise.adaptive_design:
        raise NoGuarantee(f"{reason}, and the debiased lasso needs a fixed design")
    return debiased(model, request, reason, loss.params_shape)
