"""The general-purpose peers, for penalties that no dedicated package fits."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse
from scipy.optimize import Bounds, brentq, minimize, nnls

from benchmarks import penalties as pen
from benchmarks.task import Fit, Regression

Prox = Callable[[np.ndarray, float], np.ndarray]


def iterations(tol: float) -> int:
    """For a peer run for a set count: a fifth more for each of the race's tolerances."""
    return round(10 * 1.2 ** (-2 * np.log10(tol)))


def proximal_term(
    shape: tuple[int, ...], prox: Prox | None = None, grad: Callable | None = None
) -> Any:
    """A term for pyproximal, whose iterates are flat. Only `prox` is given the shape."""
    from pyproximal import ProxOperator

    class Term(ProxOperator):
        def __init__(self) -> None:
            super().__init__(hasgrad=grad is not None)
            self.prox, self.grad = lambda v, step: prox(v.reshape(shape), float(step)).ravel(), grad

        def __call__(self, theta: np.ndarray) -> float:
            return 0.0  # Only stopping tests read it, and they are off.

    return Term()


def pyproximal(task: Regression) -> Fit:
    """ADMM with a factored loss, or FISTA on the dual to denoise.

    It is given vectorized proxes where it has none, and step sizes tuned on the rows themselves.
    """
    import pyproximal as px
    from pyproximal.optimization.primal import ADMM, ProximalGradient

    X, y, shape, lam = task.X, task.y, task.shape, task.lams.item()

    term = partial(proximal_term, shape)

    def admm(step: float, *proxes: Prox) -> Fit:
        def fit(tol: float) -> np.ndarray:
            terms = term(_least_squares_prox(X, y, step)), term(reduce(_prox_of_sum, proxes))
            params = ADMM(*terms, np.zeros(np.prod(shape)), step, iterations(tol))[1]
            return params.reshape(1, *shape)

        return fit

    match task.penalty:
        case pen.L1Plus(weight, pen.Trace()):
            return admm(0.25, px.Nuclear(shape, weight * lam).prox, px.L1(lam).prox)
        case pen.Norm(2):
            return admm(4, px.Euclidean(lam).prox)
        case pen.Norm():
            return admm(2, lambda v, step: _max_prox(v, step * lam))
        case pen.SquaredL1():
            return admm(1, lambda v, step: _squared_l1_prox(v, step * lam))
        case pen.Box(low, high):
            return admm(0.7, lambda v, step: v.clip(low, high))
        case pen.Dirty(ratio):
            return admm(1, lambda v, step: _dirty_prox(v, step * lam, ratio))
        case pen.KSupport(k):
            return admm(1.4, lambda v, step: _k_support_prox(v, step * lam, k))
        case pen.Overlapping(groups):  # Only neighbours overlap, so each half is disjoint.
            return admm(0.5, _group_prox(groups[::2], lam), _group_prox(groups[1::2], lam))
        case pen.TotalVariation():  # Its own TV is this method, but isotropic on a grid.
            D, box = _differences(shape), px.Box(-len(y) * lam, len(y) * lam)
            back, signal = D.T.tocsr(), y.ravel()
            problem = term(grad=lambda u: D @ (back @ u - signal)), box, np.zeros(D.shape[0])
            solve = partial(ProximalGradient, *problem, tau=1 / (4 * y.ndim), acceleration="fista")
            return lambda tol: y[None] - (back @ solve(niter=iterations(tol))).reshape(shape)
    raise ValueError(f"pyproximal is not set up for {task.penalty}")


def _differences(shape: tuple[int, ...]) -> scipy.sparse.csr_matrix:
    """A row for each pair of neighbours."""
    cells, unit = np.arange(np.prod(shape)).reshape(shape), scipy.sparse.eye(np.prod(shape)).tocsr()
    lines = [np.moveaxis(cells, axis, -1) for axis in range(len(shape))]
    pairs = [unit[line[..., 1:].ravel()] - unit[line[..., :-1].ravel()] for line in lines]
    return scipy.sparse.vstack(pairs, "csr")


def _least_squares_prox(X: np.ndarray, y: np.ndarray, step: float) -> Prox:
    """For one step size, by the inverse of the smaller Gram matrix."""
    (n, p), shift = X.shape, step / len(X) * (X.T @ y)
    if n >= p:
        inverse = np.linalg.inv(np.eye(p) + step / n * (X.T @ X))
        return lambda v, _: inverse @ (v + shift)
    inverse = np.linalg.inv(n / step * np.eye(n) + X @ X.T)
    return lambda v, _: v + shift - X.T @ (inverse @ (X @ (v + shift)))


def _prox_of_sum(first: Prox, second: Prox) -> Prox:
    """Four of Dykstra's sweeps, resumed at each call: faster than a consensus ADMM."""
    pull = 0.0

    def prox(v: np.ndarray, step: float) -> np.ndarray:
        nonlocal pull
        for _ in range(4):
            middle = first(v - pull, step).reshape(v.shape) + pull
            result = second(middle, step).reshape(v.shape)
            pull = middle - result
        return result

    return prox


def _group_prox(groups: list[range], lam: float) -> Prox:
    index = np.array(groups)

    def prox(v: np.ndarray, step: float) -> np.ndarray:
        result, norms = v.copy(), np.linalg.norm(v[index], axis=1, keepdims=True)
        result[index] *= 1 - step * lam / np.maximum(norms, step * lam)
        return result

    return prox


def _max_prox(v: np.ndarray, step: float) -> np.ndarray:
    sums = np.cumsum(np.sort(np.abs(v))[::-1])
    level = np.max((sums - step) / np.arange(1, len(v) + 1), initial=0)
    return v.clip(-level, level)


def _squared_l1_prox(v: np.ndarray, step: float) -> np.ndarray:
    sums = np.cumsum(np.sort(np.abs(v))[::-1])
    level = np.max(2 * step * sums / (1 + 2 * step * np.arange(1, len(v) + 1)))
    return v - v.clip(-level, level)


def bounded_quasi_newton(task: Regression) -> Fit:
    """SciPy's L-BFGS-B, on the Gram matrix."""
    X, y, bounds = task.X, task.y, Bounds(task.penalty.low, task.penalty.high)
    solve = partial(minimize, x0=np.zeros(task.shape), method="L-BFGS-B", jac=True, bounds=bounds)

    def fit(tol: float) -> np.ndarray:
        gram, products = X.T @ X / len(y), y @ X / len(y)

        def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
            slope = gram @ theta - products
            return theta @ (slope - products) / 2, slope

        return solve(loss, options={"gtol": tol, "ftol": 0}).x[None]

    return fit


def active_set(task: Regression) -> Fit:
    """SciPy's non-negative least squares, which is exact."""
    return lambda tol: nnls(task.X, task.y)[0][None]


def _runs(sizes: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sums of the sorted sizes over runs across place k, and the counts before and after it.

    A prox that treats the k largest apart pools one such run, to a min-max of their means.
    """
    ordered = -np.sort(-sizes)
    before, after = np.cumsum(ordered[..., k - 1 :: -1], -1), np.cumsum(ordered[..., k:], -1)
    return before[..., None] + after[..., None, :], *np.ogrid[1 : k + 1, 1 : after.shape[-1] + 1]


def _dirty_prox(v: np.ndarray, step: float, ratio: int) -> np.ndarray:
    sizes, level = np.abs(v), np.zeros((len(v), 1))
    shared = np.minimum(sizes, step).sum(axis=1) > ratio * step
    sums, before, after = _runs(sizes[shared], ratio)
    level[shared, 0] = ((sums - step * before) / (before + after)).max(axis=2).min(axis=1)
    return np.sign(v) * np.clip(level, sizes - step, sizes)


def _k_support_prox(v: np.ndarray, step: float, k: int) -> np.ndarray:
    """What is left after the projection on the dual ball, which scales down the largest sizes."""
    sizes, dual = np.abs(v), pen.KSupport(k).dual
    if dual(v) <= step:
        return np.zeros_like(v)
    sums, before, after = _runs(sizes, k)

    def projection(scale: float) -> np.ndarray:
        level = (scale * sums / (before + scale * after)).max(axis=1).min()
        return np.clip(level, scale * sizes, sizes)

    return v - np.sign(v) * projection(brentq(lambda s: dual(projection(s)) - step, 0, 1))


def cvxpy(task: Regression, solver: str) -> Fit:
    import cvxpy as cp

    theta = cp.Variable(task.shape)
    loss = cp.sum_squares((theta if task.X is None else task.X @ theta) - task.y) / 2
    value, constraints = expression(task.penalty, theta)
    return conic(theta, loss + len(task.y) * task.lams.item() * value, constraints, solver)


def conic(theta: Any, objective: Any, constraints: list, solver: str) -> Fit:
    """Only the first, untimed fit compiles the problem."""
    import cvxpy as cp

    problem = cp.Problem(cp.Minimize(objective), constraints)
    names = (
        ["eps_abs", "eps_rel"] if solver == "SCS" else ["tol_gap_abs", "tol_gap_rel", "tol_feas"]
    )

    def fit(tol: float) -> np.ndarray:
        problem.solve(solver, warm_start=False, **dict.fromkeys(names, tol))
        return theta.value[None]

    return fit


def expression(penalty: pen.Penalty, theta: Any) -> tuple[Any, list]:
    """The penalty in cvxpy, and the constraints on the variables to be minimized out of it."""
    import cvxpy as cp

    match penalty:
        case pen.L1():
            return cp.sum(cp.abs(theta)), []
        case pen.Ridge():
            return cp.sum_squares(theta), []
        case pen.Norm(ord):
            return cp.norm(theta, ord), []
        case pen.SquaredL1():
            return cp.norm1(theta) ** 2, []
        case pen.NonNegativeL1():
            return cp.sum(theta), [theta >= 0]
        case pen.Latent(columns=columns, starts=starts, sizes=sizes):
            parts = cp.Variable(len(columns))
            value = sum(cp.norm(parts[i : i + size]) for i, size in zip(starts, sizes, strict=True))
            return value, [np.eye(theta.size)[:, columns] @ parts == theta]
        case pen.Grouped(groups):
            return sum(cp.norm(theta[list(g)], getattr(penalty, "ord", 2)) for g in groups), []
        case pen.Rows(ord):
            return cp.sum(cp.norm(theta, ord, axis=1)), []
        case pen.Trace():
            return cp.normNuc(theta), []
        case pen.Dirty(ratio):
            V = cp.Variable(theta.shape)
            return cp.sum(cp.abs(theta - V)) + ratio * cp.sum(cp.max(cp.abs(V), axis=1)), []
        case pen.KSupport(k):  # The least (t + Σ θ²/z) / 2 over z ≤ t with Σ z ≤ kt.
            t, z, ratios = cp.Variable(), cp.Variable(theta.size), cp.Variable(theta.size)
            cones = cp.SOC(z + ratios, cp.vstack([2 * theta, z - ratios]))
            return (t + cp.sum(ratios)) / 2, [cones, z <= t, cp.sum(z) <= k * t]
        case pen.TotalVariation():
            return sum(cp.sum(cp.abs(cp.diff(theta, axis=i))) for i in range(theta.ndim)), []
        case pen.L1Plus(weight, other):
            value, constraints = expression(other, theta)
            return cp.sum(cp.abs(theta)) + weight * value, constraints
    raise ValueError(f"cvxpy is not set up for {penalty}")
