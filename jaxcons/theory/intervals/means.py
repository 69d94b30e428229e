"""Exponential families that act entry by entry: `θ*ⱼ = link(E tⱼ)`, so bound the means."""

import numpy as np

from jaxcons.losses import GLM, ExponentialFamily
from jaxcons.regularizers import L1
from jaxcons.theory.intervals.base import Intervals, Request, intervals_for
from jaxcons.theory.rates import rate


@intervals_for.register
def _(loss: ExponentialFamily, request: Request) -> Intervals | None:
    if not isinstance(loss.inner, GLM) or not (family := loss.inner.family).entrywise:
        return None
    spread = np.ones(loss.params_shape)
    if not request.noise.finite_sample and loss.rows is not None:
        spread = np.ptp(np.asarray(loss.rows), axis=0).reshape(loss.params_shape)
    eps = rate(loss, L1(np.where(spread > 0, spread, 1)), request.noise, request.delta)
    margin = np.where(spread > 0, spread * float(eps), np.inf)
    ends = (np.clip(np.asarray(loss.mean) + side * margin, *family.support) for side in (-1, 1))
    lower, upper = (np.asarray(family.link(loss.as_params(end))) for end in ends)
    notes = ("A statistic that never varies has no interval.",) * (not spread.all())
    method = "the link, at bounds on the means"
    return Intervals(lower, upper, method, request.noise.finite_sample, notes=notes)
