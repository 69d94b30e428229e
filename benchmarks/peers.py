"""How an expert would call each peer: its own memory order, no checks, a Gram matrix if tall.

Each peer takes a task and returns its `Fit`. `peers_for` says who races on which task.
"""

import os
from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np
import scipy.sparse

from benchmarks import penalties as pen
from benchmarks.distributions import DISTRIBUTION_PEERS
from benchmarks.generic import active_set, bounded_quasi_newton, cvxpy, iterations, pyproximal
from benchmarks.matrix_peers import MATRIX_PEERS
from benchmarks.task import Classes, Counts, Durations, Fit, Regression, SparseRegression, Task

_NO_LIMIT = 100_000


def _by_columns(X: np.ndarray) -> np.ndarray:
    return X if scipy.sparse.issparse(X) else np.asfortranarray(X)


def _mixed(task: Regression) -> tuple[np.ndarray, float]:
    """The α and r of `α (r ‖θ‖₁ + (1 − r) ‖θ‖₂² / 2)`, which is how peers write an elastic net."""
    match task.penalty:
        case pen.Ridge():
            return 2 * task.lams, 0.0
        case pen.L1Plus(weight, pen.Ridge()):
            return (1 + 2 * weight) * task.lams, 1 / (1 + 2 * weight)
    return task.lams, 1.0


def scikit_learn(task: Regression, solver: str | None = None) -> Fit:
    import sklearn
    from sklearn import linear_model as models

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    X, y, (n, p) = _by_columns(task.X), np.asfortranarray(task.y), task.X.shape
    (alphas, ratio), positive = _mixed(task), isinstance(task.penalty, pen.NonNegativeL1)

    def lasso(tol: float) -> np.ndarray:
        tall = n > p and y.ndim == 1  # Its multitask solver takes no Gram matrix.
        gram = {"precompute": X.T @ X, "Xy": X.T @ y} if tall else {"precompute": False}
        options = {"tol": tol, "max_iter": _NO_LIMIT, "copy_X": False, "check_input": False}
        options |= {"alphas": alphas, "l1_ratio": ratio, "positive": positive}
        return models.enet_path(X, y, **gram, **options)[1].T

    def ridge(tol: float) -> np.ndarray:
        options = {"solver": solver, "tol": tol, "check_input": False}
        return models.ridge_regression(X, y, n * alphas.item(), **options)[None]

    def newton(tol: float) -> np.ndarray:
        options = {"l1_ratio": ratio, "fit_intercept": False, "tol": tol, "max_iter": 1000}
        options["solver"] = solver or ("newton-cd-gram" if n > np.prod(task.shape) else "newton-cd")
        if isinstance(task, Counts | Durations):
            kind = models.PoissonRegressor if isinstance(task, Counts) else models.GammaRegressor
            return kind(alpha=alphas.item(), **options).fit(X, y).coef_[None]
        model = models.LogisticRegression(alpha=n * alphas.item(), **options)
        return model.fit(X, y if y.ndim == 1 else y.argmax(1)).coef_.T.reshape(1, *task.shape)

    if task.logistic or isinstance(task, Counts | Durations | Classes):
        return newton
    return lasso if ratio else ridge


def _unfolded(task: Regression) -> tuple[Callable, Callable]:
    """Functions that duplicate the columns of latent groups, and add their coefficients back."""
    if not isinstance(task.penalty, pen.Latent):
        return (lambda X: X), (lambda params: params)
    columns = task.penalty.columns
    return (lambda X: X.T[columns].T), (lambda params: np.bincount(columns, params[0])[None])


def skglm(task: Regression) -> Fit:
    from skglm import datafits, penalties, solvers

    X, (n, p) = _by_columns(task.X), task.X.shape
    y, (unfold, fold), (alphas, ratio) = np.asfortranarray(task.y), _unfolded(task), _mixed(task)
    match task.penalty:
        case pen.L1() if task.logistic:
            y, datafit, penalty = 2 * y - 1, datafits.Logistic(), penalties.L1
            method = solvers.ProxNewton
        case pen.L1() if isinstance(task, Counts | Durations):
            datafit = datafits.Poisson() if isinstance(task, Counts) else datafits.Gamma()
            penalty, method = penalties.L1, solvers.ProxNewton
        case pen.L1Plus(other=pen.Ridge()):
            datafit, method = datafits.Quadratic(), solvers.AndersonCD
            penalty = partial(penalties.L1_plus_L2, l1_ratio=ratio)
        case pen.L1() | pen.NonNegativeL1():
            penalty = partial(penalties.L1, positive=isinstance(task.penalty, pen.NonNegativeL1))
            datafit, method = datafits.Quadratic(), solvers.AndersonCD
            if n > p:
                datafit, method = None, partial(solvers.GramCD, greedy_cd=False, use_acc=True)
        case pen.Rows():
            datafit, penalty = datafits.QuadraticMultiTask(), penalties.L2_1
            method = solvers.MultiTaskBCD
        case (pen.Grouped() as groups) | pen.L1Plus(other=groups):
            ones, indices = np.ones(len(groups.sizes)), np.arange(groups.sizes.sum(), dtype="i4")
            starts = np.append(groups.starts, len(indices)).astype("i4")
            datafit, method = datafits.QuadraticGroup(starts, indices), solvers.GroupBCD
            kind, weights = penalties.WeightedGroupL2, [ones]
            if isinstance(task.penalty, pen.L1Plus):
                kind = penalties.WeightedL1GroupL2
                weights = [task.penalty.weight * ones, np.ones(p)]
                method = partial(method, ws_strategy="fixpoint")

            def penalty(lam: float) -> penalties.BasePenalty:
                return kind(lam, *weights, starts, indices)

    def fit(tol: float) -> np.ndarray:
        solver = method(tol=tol, fit_intercept=False, max_iter=1000)
        problem = unfold(X), y, datafit, penalty(alphas[0])
        if len(task.lams) > 1:
            return solver.path(*problem, alphas)[1].T
        return fold(solver.solve(*problem, run_checks=False)[0][None])

    return fit


def celer(task: Regression) -> Fit:
    from celer.homotopy import celer_path, mtl_path

    X, y = _by_columns(task.X), np.asfortranarray(task.y)
    kind, options = "lasso", {"alphas": task.lams, "max_iter": 1000, "prune": 1}
    match task.penalty:
        case pen.L1() if task.logistic:
            y, kind, options["alphas"] = 2 * y - 1, "logreg", task.lams * len(y)
        case pen.L1Plus(other=pen.Ridge()):
            options["alphas"], options["l1_ratio"] = _mixed(task)
        case pen.NonNegativeL1():
            options["positive"] = True
        case pen.Group(sizes=sizes):
            kind, options["groups"] = "grouplasso", sizes.tolist()
        case pen.Rows():
            return lambda tol: mtl_path(X, y, tol=tol, **options)[1].T
    return lambda tol: celer_path(X, y, kind, tol=tol, **options)[1].T


def adelie(task: Regression, threads: int) -> Fit:
    import adelie as ad

    X, (unfold, fold) = _by_columns(task.X), _unfolded(task)
    starts = task.penalty.starts if isinstance(task.penalty, pen.Grouped) else np.arange(X.shape[1])
    family, (lams, ratio) = ad.glm.binomial if task.logistic else ad.glm.gaussian, _mixed(task)
    family = ad.glm.poisson if isinstance(task, Counts) else family
    if task.y.ndim == 2:  # It averages the loss over tasks.
        family = ad.glm.multinomial if isinstance(task, Classes) else ad.glm.multigaussian
        lams = lams / task.y.shape[1]
    elif not isinstance(task.penalty, pen.Latent):
        X = (ad.matrix.sparse if scipy.sparse.issparse(X) else ad.matrix.dense)(
            X, n_threads=threads
        )
    glm = family(task.y)

    def fit(tol: float) -> np.ndarray:
        state = ad.grpnet(
            unfold(X),
            glm,
            groups=starts,
            penalty=np.ones(len(starts)),
            lmda_path=lams,
            alpha=ratio,
            intercept=False,
            tol=tol,
            irls_tol=tol,
            early_exit=False,
            progress_bar=False,
            n_threads=threads,
        )
        return fold(state.betas[-len(lams) :].toarray()).reshape(-1, *task.shape)

    return fit


def jaxopt(task: Regression) -> Fit:
    import jax
    import jax.numpy as jnp
    from jaxopt import ProximalGradient, prox

    jax.config.update("jax_enable_x64", True)

    def loss(params: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
        eta = X @ params.ravel()
        return jnp.mean((jax.nn.softplus(eta) if task.logistic else eta**2 / 2) - y * eta)

    size, shrink = 1, prox.prox_lasso
    if isinstance(task.penalty, pen.Group):
        size, shrink = task.penalty.sizes[0], jax.vmap(prox.prox_group_lasso, (0, None, None))

    @jax.jit
    def path(X: jax.Array, y: jax.Array, tol: float) -> jax.Array:
        solver = ProximalGradient(loss, shrink, tol=tol, maxiter=_NO_LIMIT)
        start = jnp.zeros(X.shape[1]).reshape(-1, size)
        return jax.lax.scan(
            lambda w, lam: (solver.run(w, lam, X, y).params,) * 2, start, task.lams
        )[1]

    X, y = jnp.asarray(task.X), jnp.asarray(task.y)
    return lambda tol: np.asarray(path(X, y, tol)).reshape(len(task.lams), -1)


def import_spams() -> ModuleType:
    """SPAMS bundles an old OpenBLAS that runs slow kernels on new CPUs, so it is told NumPy's."""
    from threadpoolctl import threadpool_info

    for library in threadpool_info():
        if core := library.get("architecture"):
            newer = core in ("Cooperlake", "SapphireRapids")
            os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if newer else core
    import spams

    return spams


def spams(task: Regression, **method: object) -> Fit:
    """Its proximal methods run for a set count: their gap tests cost time, or do not exist."""
    spams, n = import_spams(), len(task.y)
    Y, lam = np.asfortranarray(task.y.reshape(n, -1)), n * task.lams.item()
    if task.X is None:
        return lambda tol: spams.proximalFlat(Y, regul="fused-lasso", lambda1=lam, numThreads=1).T
    X, p, solve = _by_columns(task.X), task.shape[0], spams.fistaFlat
    options = {"loss": "square", "lambda1": lam, "L0": n, "compute_gram": n > p, **method}
    match task.penalty:
        case pen.L1() | pen.NonNegativeL1():  # LARS, which is exact.
            options = {"lambda1": lam, "pos": isinstance(task.penalty, pen.NonNegativeL1)}
            return lambda tol: spams.lasso(Y, X, numThreads=1, **options).toarray().T
        case pen.Rows(ord):
            options["regul"] = "l1l2" if ord == 2 else "l1linf"
        case pen.Norm():
            options["regul"] = "linf"
        case pen.Trace():
            options["regul"] = "trace-norm"
        case pen.L1Plus(weight, pen.Chain()):
            options.update(regul="fused-lasso", lambda1=weight * lam, lambda2=lam)
        case pen.L1Plus(weight, pen.Group(sizes=sizes)):
            options.update(regul="sparse-group-lasso-l2", lambda1=weight * lam, lambda2=lam)
            options["size_group"] = int(sizes[0])
        case pen.Overlapping(columns=columns, sizes=sizes):
            members = columns, np.repeat(np.arange(len(sizes)), sizes)
            graph = {
                "eta_g": np.ones(len(sizes)),
                "groups": scipy.sparse.csc_matrix((len(sizes),) * 2, dtype=bool),
                "groups_var": scipy.sparse.csc_matrix((np.ones(len(columns), bool), members)),
            }
            solve = partial(spams.fistaGraph, graph=graph, regul="graph")

    def fit(tol: float) -> np.ndarray:
        start = np.zeros((p, Y.shape[1]), order="F")
        params = solve(Y, X, start, max_it=iterations(tol), tol=0, it0=_NO_LIMIT, **options)
        return params.reshape(1, *task.shape)

    return fit


_PEERS: dict[str, Callable[[Regression], Fit]] = {
    "skglm": skglm,
    "celer": celer,
    "adelie": partial(adelie, threads=1),
    "adelie-2-threads": partial(adelie, threads=2),
    "scikit-learn": scikit_learn,
    **{
        f"scikit-learn-{solver}": partial(scikit_learn, solver=solver)
        for solver in ("cholesky", "sparse_cg", "lbfgs", "newton-cg", "saga")
    },
    "jaxopt": jaxopt,
    "SPAMS": spams,
    "SPAMS-ista": partial(spams, ista=True, linesearch_mode=1),
    "SPAMS-barzilai-borwein": partial(spams, ista=True, linesearch_mode=2),
    "pyproximal": pyproximal,
    "SciPy-L-BFGS-B": bounded_quasi_newton,
    "SciPy-nnls": active_set,
    "cvxpy-clarabel": partial(cvxpy, solver="CLARABEL"),
    "cvxpy-scs": partial(cvxpy, solver="SCS"),
}


def peers_for(task: Task) -> dict[str, Callable[..., Fit]]:
    """The likely winners come first, since their times limit the others'."""
    own = (MATRIX_PEERS | DISTRIBUTION_PEERS).get(type(task))
    return own or {name: _PEERS[name] for name in _names(task)}


def _names(task: Regression) -> list[str]:
    adelies, cvxpys = ["adelie", "adelie-2-threads"], ["cvxpy-scs", "cvxpy-clarabel"]
    spamses = ["SPAMS-barzilai-borwein", "SPAMS-ista", "SPAMS"]
    match task.penalty:
        case pen.L1() if isinstance(task, SparseRegression):
            return ["skglm", "celer", *adelies, "scikit-learn"]
        case pen.L1() if isinstance(task, Counts):
            return ["skglm", *adelies, "scikit-learn"]
        case pen.L1() if isinstance(task, Durations):
            return ["skglm", "scikit-learn"]
        case pen.Box(low, high):
            return ["pyproximal", "SciPy-L-BFGS-B", *["SciPy-nnls"] * ((low, high) == (0, np.inf))]
        case pen.Norm(np.inf):
            return ["pyproximal", *spamses]
        case pen.L1() if isinstance(task, Classes):
            return ["scikit-learn", "scikit-learn-saga"]
        case pen.Rows() if isinstance(task, Classes):
            return adelies
        case pen.Ridge():
            solvers = ("lbfgs", "newton-cg") if task.logistic else ("sparse_cg", "cholesky")
            return [*(f"scikit-learn-{solver}" for solver in solvers), *adelies]
        case pen.L1Plus(other=pen.Ridge()):
            return ["skglm", "celer", *adelies, "scikit-learn"]
        case pen.L1():
            small = task.X.size <= 10**6 and len(task.lams) == 1  # On more, LARS takes seconds.
            lars = ["SPAMS"] if small and not task.logistic else []
            return ["skglm", "celer", *adelies, "scikit-learn", *lars, "jaxopt"]
        case pen.NonNegativeL1():
            return ["skglm", "celer", "scikit-learn", "SPAMS"]
        case pen.Group(sizes=sizes):
            return ["skglm", "celer", *adelies, *(["jaxopt"] if np.ptp(sizes) == 0 else [])]
        case pen.Latent():
            return [*adelies, "skglm"]
        case pen.Rows(2):
            return ["scikit-learn", *adelies, "celer", "skglm", *spamses]
        case pen.L1Plus(other=pen.Group()):
            return [*spamses, "skglm"]
        case pen.Rows() | pen.Trace() | pen.Overlapping(ord=np.inf) | pen.L1Plus(other=pen.Chain()):
            return spamses
        case pen.Chain():
            return ["SPAMS", "pyproximal"]
        case pen.TotalVariation() | pen.KSupport():
            return ["pyproximal", *cvxpys]
        case _:
            return ["pyproximal"]
