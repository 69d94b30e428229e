"""jaxcons through each of its interfaces, in the form of a peer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO

import jaxcons as jc
from benchmarks import penalties as pen
from benchmarks.distributions import Gibbs, Posterior, Rates, Spins
from benchmarks.matrices import Completion, GraphicalLasso, Hinge, Ising, Logistic
from benchmarks.task import Additive, Classes, Counts, Durations, Fit, Regression, Task
from benchmarks.trials import Denoising, Trials
from jaxcons import families, losses
from jaxcons import regularizers as reg
from jaxcons.pytree import Node
from jaxcons.sweeps.chunks import chunks

jax.config.update("jax_enable_x64", True)


def _model(task: Task) -> tuple[Callable[..., jc.Loss], tuple]:
    """The function that builds the loss, and the data that it takes."""
    match task:
        case Counts(X, y):
            return partial(losses.GLM, family=families.Poisson()), (X, y)
        case Durations(X, y):
            return partial(losses.GLM, family=families.Gamma()), (X, y)
        case Additive(X, y, inputs=inputs):
            options = {"q": X.size // inputs.size, "domain": (0, 1), "intercept": False}
            return partial(losses.Nonparametric, **options), (inputs, y)
        case Rates(rows):
            return partial(losses.ExponentialFamily, log_partition=families.Poisson()), (rows,)
        case Gibbs(rows):
            return losses.PACBayes, (rows,)
        case Posterior(rows):
            return losses.GaussianPosterior, (rows, np.ones(len(rows)))
        case Spins(rows):
            return partial(losses.Ising, method="exact"), (rows,)
        case Classes(X, y):
            return partial(losses.GLM, family=families.Multinomial()), (X, y)
        case Regression(X, y, logistic=logistic):
            family = families.Bernoulli() if logistic else families.Gaussian()
            return partial(losses.GLM, family=family), (X, y)
        case GraphicalLasso(S, n):
            return partial(losses.GaussianGraphical.from_covariance, n=n), (S,)
        case Ising(Y):
            return partial(losses.Ising, method="pseudo"), (Y,)
        case Hinge(Y):
            return partial(losses.MaxMargin, margin="hinge"), (Y,)
        case Logistic(Y):
            return partial(losses.MaxMargin, margin="logistic"), (Y,)
        case Denoising(Y):
            return losses.ExponentialPCA, (Y,)
        case Completion(Y):
            return partial(losses.ExponentialPCA, intercept=True), (Y,)
    raise ValueError(f"jaxcons is not set up for {type(task).__name__}")


def loss_of(task: Task) -> jc.Loss:
    build, data = _model(task)
    return build(*data)


def regularizer_of(penalty: pen.Penalty) -> jc.Regularizer:
    match penalty:
        case pen.Norm(ord):
            return reg.L2() if ord == 2 else reg.Linf()
        case pen.SquaredL1():
            return reg.OfNorm(reg.L1(), reg.Polynomial(2))
        case pen.Box(low, high):
            return reg.Box(low, high)
        case pen.HalfRidge():
            return reg.GaussianKL()
        case pen.Divergence(size):
            return reg.KL(np.full(size, 1 / size))
        case pen.Functions():
            return reg.Group()
        case pen.L1():
            return reg.L1()
        case pen.Ridge():
            return reg.Tikhonov()
        case pen.L1Plus(weight, pen.Ridge()):
            return reg.ElasticNet(weight)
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
            return reg.L1() + weight * regularizer_of(other)
    raise ValueError(f"jaxcons is not set up for {penalty}")


def _solve(loss: jc.Loss, regularizer: jc.Regularizer, lams: Any, tol: Any) -> jax.Array:
    if len(lams) == 1:
        return jc.solve(loss, regularizer, lams[0], tol=tol).params
    return jc.solve_path(loss, regularizer, lams, tol=tol).params


def _stacked(task: Task, fit: Callable[[float], jax.Array]) -> Fit:
    return lambda tol: np.asarray(fit(tol)).reshape(-1, *task.shape)


def _denoises(task: Task) -> bool:
    return isinstance(task, Regression) and task.X is None


def _denoise(task: Regression, prox: Callable) -> Fit:
    y, step = jnp.asarray(task.y), len(task.y) * task.lams.item()
    return _stacked(task, lambda tol: prox(y, step, tol))


class _Paths(Node):
    """Given responses, to be fitted as a sweep fits those that it draws."""

    loss: jc.Loss
    regularizer: jc.Regularizer
    responses: jax.Array
    lams: jax.Array
    tol: float

    @property
    def trial_size(self) -> int:
        return self.responses.size // len(self.responses)

    def trial(self, index: jax.Array) -> dict[str, jax.Array]:
        loss = self.loss.with_response(self.responses[index])
        fits = jc.solve_path(loss, self.regularizer, self.lams, tol=self.tol, solver="batched")
        return {"params": fits.params}


def _in_chunks(trials: Trials) -> Fit:
    first, count = trials.tasks[0], len(trials.tasks)
    fixed = (
        loss_of(first),
        regularizer_of(trials.penalty),
        jnp.asarray(trials.responses),
        first.lams,
    )

    def fit(tol: float) -> np.ndarray:
        found = chunks(_Paths(*fixed, float(tol)), 0, count, None, None)
        return np.concatenate([chunk["params"].T for _, chunk in found])

    return _stacked(trials, fit)


def on_device(task: Task) -> Fit:
    if isinstance(task, Trials):
        return _in_chunks(task)
    regularizer = regularizer_of(task.penalty)
    if _denoises(task):
        return _denoise(task, regularizer.prox)
    return _stacked(task, partial(_solve, loss_of(task), regularizer, task.lams))


def under_jit(task: Task) -> Fit:
    regularizer = regularizer_of(task.penalty)
    if _denoises(task):
        return _denoise(task, jax.jit(regularizer.prox))
    build, data = _model(task)
    if isinstance(task, Completion):  # A traced mask would make every entry count as stored.
        build = build(*data).with_response
    fit = jax.jit(lambda data, *rest: _solve(build(*data), *rest))
    data = [BCOO.from_scipy_sparse(x) if scipy.sparse.issparse(x) else jnp.asarray(x) for x in data]
    return _stacked(task, partial(fit, data, regularizer, task.lams))


def from_numpy(task: Task) -> Fit:
    return lambda tol: on_device(task)(tol)


OURS = {"device": on_device, "jit": under_jit, "numpy": from_numpy}
