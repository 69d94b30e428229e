"""How an expert would call each peer: its own memory order, no checks, a Gram matrix if tall.

Each entry takes a task and returns a function from a tolerance to one row of coefficients
per λ, or None if the peer does not solve that task.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.task import Task

Fit = Callable[[float], np.ndarray]
_NO_LIMIT = 100_000


def scikit_learn(task: Task) -> Fit | None:
    import sklearn
    from sklearn.linear_model import LogisticRegression, lasso_path

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    X, y, (n, p) = np.asfortranarray(task.X), task.y, task.X.shape

    def lasso(tol: float) -> np.ndarray:
        gram = {"precompute": X.T @ X, "Xy": X.T @ y} if n > p else {"precompute": False}
        options = {"tol": tol, "max_iter": _NO_LIMIT, "copy_X": False, "check_input": False}
        return lasso_path(X, y, alphas=task.lams, **gram, **options)[1].T

    def logistic(tol: float) -> np.ndarray:
        lam, model = task.lams.item(), LogisticRegression(l1_ratio=1, fit_intercept=False, tol=tol)
        if "alpha" not in model.get_params():  # Before 1.10, which Python 3.11 cannot install.
            return model.set_params(C=1 / (n * lam), solver="liblinear").fit(task.X, y).coef_
        solver = "newton-cd-gram" if n > p else "newton-cd"
        return model.set_params(alpha=n * lam, solver=solver, max_iter=1000).fit(X, y).coef_

    return None if task.group_size > 1 else logistic if task.logistic else lasso


def skglm(task: Task) -> Fit:
    from skglm import datafits, penalties, solvers
    from skglm.utils.data import grp_converter

    X, (n, p) = np.asfortranarray(task.X), task.X.shape
    indices, starts = grp_converter(task.group_size, p)

    def fit(tol: float) -> np.ndarray:
        y, options, penalty = (
            task.y,
            {"tol": tol, "fit_intercept": False, "max_iter": 1000},
            penalties.L1,
        )
        if task.logistic:
            y, datafit, solver = 2 * y - 1, datafits.Logistic(), solvers.ProxNewton(**options)
        elif task.group_size > 1:
            datafit, solver = datafits.QuadraticGroup(starts, indices), solvers.GroupBCD(**options)
            weights = np.ones(len(starts) - 1)
            penalty = partial(
                penalties.WeightedGroupL2, weights=weights, grp_ptr=starts, grp_indices=indices
            )
        elif n > p:
            datafit, solver = None, solvers.GramCD(greedy_cd=False, use_acc=True, **options)
        else:
            datafit, solver = datafits.Quadratic(), solvers.AndersonCD(**options)
        if len(task.lams) > 1:
            return solver.path(X, y, datafit, penalty(task.lams[0]), task.lams)[1].T
        return solver.solve(X, y, datafit, penalty(task.lams[0]), run_checks=False)[0][None]

    return fit


def celer(task: Task) -> Fit:
    from celer import celer_path

    X = np.asfortranarray(task.X)
    y, kind, lams, groups = task.y, "lasso", task.lams, None
    if task.logistic:
        y, kind, lams = 2 * y - 1, "logreg", lams * len(y)
    elif task.group_size > 1:
        kind, groups = "grouplasso", task.group_size
    return lambda tol: (
        celer_path(X, y, kind, alphas=lams, groups=groups, tol=tol, max_iter=1000, prune=1)[1].T
    )


def adelie(task: Task, threads: int) -> Fit:
    import adelie as ad

    X = ad.matrix.dense(np.asfortranarray(task.X), n_threads=threads)
    starts = np.arange(0, task.X.shape[1], task.group_size)
    glm = ad.glm.binomial(task.y) if task.logistic else ad.glm.gaussian(task.y)

    def fit(tol: float) -> np.ndarray:
        state = ad.grpnet(
            X,
            glm,
            groups=starts,
            penalty=np.ones(len(starts)),
            lmda_path=task.lams,
            intercept=False,
            tol=tol,
            irls_tol=tol,
            early_exit=False,
            progress_bar=False,
            n_threads=threads,
        )
        return state.betas[-len(task.lams) :].toarray()

    return fit


def jaxopt(task: Task) -> Fit:
    import jax
    import jax.numpy as jnp
    from jaxopt import ProximalGradient, prox

    jax.config.update("jax_enable_x64", True)

    def loss(params: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
        eta = X @ params.ravel()
        return jnp.mean((jax.nn.softplus(eta) if task.logistic else eta**2 / 2) - y * eta)

    shrink = (
        prox.prox_lasso
        if task.group_size == 1
        else jax.vmap(prox.prox_group_lasso, (0, None, None))
    )

    @jax.jit
    def path(X: jax.Array, y: jax.Array, tol: float) -> jax.Array:
        solver = ProximalGradient(loss, shrink, tol=tol, maxiter=_NO_LIMIT)
        start = jnp.zeros(X.shape[1]).reshape(-1, task.group_size)
        return jax.lax.scan(
            lambda w, lam: (solver.run(w, lam, X, y).params,) * 2, start, task.lams
        )[1]

    X, y = jnp.asarray(task.X), jnp.asarray(task.y)
    return lambda tol: np.asarray(path(X, y, tol)).reshape(len(task.lams), -1)


PEERS: dict[str, Callable[[Task], Fit | None]] = {
    "skglm": skglm,
    "celer": celer,
    "adelie": partial(adelie, threads=1),
    "adelie-2-threads": partial(adelie, threads=2),
    "scikit-learn": scikit_learn,
    "jaxopt": jaxopt,
}
