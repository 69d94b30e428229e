"""jaxcons through each of its interfaces, in the form of `peers.PEERS`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxcons as jc
from benchmarks import penalties as pen
from benchmarks.task import Fit, Task
from jaxcons import families, losses
from jaxcons import regularizers as reg

jax.config.update("jax_enable_x64", True)


def _loss(task: Task, X: Any, y: Any) -> jc.Loss:
    return losses.GLM(X, y, families.Bernoulli() if task.logistic else families.Gaussian())


def _regularizer(penalty: pen.Penalty) -> jc.Regularizer:
    match penalty:
        case pen.L1():
            return reg.L1()
        case pen.NonNegativeL1():
            return reg.L1() + reg.NonNegative()
        case pen.Group(sizes=sizes):
            return reg.Group.from_labels(np.repeat(np.arange(len(sizes)), sizes))
        case pen.Overlapping(groups, ord):
            return reg.OverlappingGroup([list(group) for group in groups], ord=ord)
        case pen.Latent(groups):
            return reg.LatentGroup([list(group) for group in groups])
        case pen.Rows(ord):
            return reg.Group(ord=ord)
        case pen.Trace():
            return reg.Trace()
        case pen.Dirty(ratio):
            return reg.Dirty(ratio)
        case pen.KSupport(k):
            return reg.KSupport(k)
        case pen.TotalVariation():
            return reg.TotalVariation()
        case pen.L1Plus(weight, other):
            return reg.L1() + weight * _regularizer(other)
    raise ValueError(f"jaxcons is not set up for {penalty}")


def _solve(loss: jc.Loss, regularizer: jc.Regularizer, lams: Any, tol: Any) -> jax.Array:
    if len(lams) == 1:
        return jc.solve(loss, regularizer, lams[0], tol=tol).params
    return jc.solve_path(loss, regularizer, lams, tol=tol).params


def _stacked(task: Task, fit: Callable[[float], jax.Array]) -> Fit:
    return lambda tol: np.asarray(fit(tol)).reshape(-1, *task.shape)


def _denoise(task: Task, prox: Callable) -> Fit:
    y, step = jnp.asarray(task.y), len(task.y) * task.lams.item()
    return _stacked(task, lambda tol: prox(y, step, tol))


def on_device(task: Task) -> Fit:
    regularizer = _regularizer(task.penalty)
    if task.X is None:
        return _denoise(task, regularizer.prox)
    return _stacked(task, partial(_solve, _loss(task, task.X, task.y), regularizer, task.lams))


def under_jit(task: Task) -> Fit:
    regularizer = _regularizer(task.penalty)
    if task.X is None:
        return _denoise(task, jax.jit(regularizer.prox))
    fit = jax.jit(lambda X, y, *rest: _solve(_loss(task, X, y), *rest))
    X, y = jnp.asarray(task.X), jnp.asarray(task.y)
    return _stacked(task, partial(fit, X, y, regularizer, task.lams))


def from_numpy(task: Task) -> Fit:
    return lambda tol: on_device(task)(tol)


OURS = {"device": on_device, "jit": under_jit, "numpy": from_numpy}
