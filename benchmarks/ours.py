"""jaxcons through each of its interfaces, in the form of `peers.PEERS`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxcons as jc
from benchmarks.peers import Fit
from benchmarks.task import Task
from jaxcons import families, losses
from jaxcons import regularizers as reg

jax.config.update("jax_enable_x64", True)


def _loss(task: Task, X: Any, y: Any) -> jc.Loss:
    return losses.GLM(X, y, families.Bernoulli() if task.logistic else families.Gaussian())


def _regularizer(task: Task) -> jc.Regularizer:
    labels = np.arange(task.X.shape[1]) // task.group_size
    return reg.L1() if task.group_size == 1 else reg.Group.from_labels(labels)


def _solve(loss: jc.Loss, regularizer: jc.Regularizer, lams: Any, tol: Any) -> jax.Array:
    if len(lams) == 1:
        return jc.solve(loss, regularizer, lams[0], tol=tol).params
    return jc.solve_path(loss, regularizer, lams, tol=tol).params


def on_device(task: Task) -> Fit:
    loss, regularizer = _loss(task, task.X, task.y), _regularizer(task)
    return lambda tol: np.atleast_2d(_solve(loss, regularizer, task.lams, tol))


def under_jit(task: Task) -> Fit:
    fit = jax.jit(lambda X, y, *rest: _solve(_loss(task, X, y), *rest))
    X, y, regularizer = jnp.asarray(task.X), jnp.asarray(task.y), _regularizer(task)
    return lambda tol: np.atleast_2d(fit(X, y, regularizer, task.lams, tol))


def from_numpy(task: Task) -> Fit:
    return lambda tol: on_device(task)(tol)


OURS = {"device": on_device, "jit": under_jit, "numpy": from_numpy}
