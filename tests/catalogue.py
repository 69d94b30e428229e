"""Every kind of convex regularizer, beside its definition in cvxpy."""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.transforms import indicator

from jaxcons import regularizers as reg
from tests.reference import penalties

P, TASKS = 12, 4
GROUPS = [[0, 5], [1], [2, 3, 4], [6, 7, 8, 9, 10, 11]]
WINDOWS = [[0, 1, 2, 3], [2, 3, 4], [4, 5, 6, 7, 8], [3, 8, 9], [9, 10, 11]]
WEIGHTS, ONE_FREE = np.linspace(0.5, 2, 5), np.r_[0, np.ones(4)]
# A cycle, a repeated edge, a loop, two components and two coordinates that stand alone.
EDGES = np.array([(0, 1), (2, 1), (2, 0), (1, 0), (3, 2), (4, 4), (9, 5), (5, 6), (7, 5), (8, 9)])
EDGE_WEIGHTS, HALF = np.linspace(0.5, 2, len(EDGES)), np.repeat([0.0, 1.0], P // 2)
PRIOR = np.arange(1, P + 1) / 78


class Case(NamedTuple):
    regularizer: reg.Regularizer
    penalty: Callable  #: Any variables that it brings in are to be minimized out.
    shape: tuple = (P,)


def l1(t):
    return cp.sum(cp.abs(t))


def grouped(groups, ord=2, weights=None):
    weights = np.ones(len(groups)) if weights is None else weights
    return lambda t: sum(w * cp.norm(t[g], ord) for w, g in zip(weights, groups, strict=True))


def latent(ord=2, weights=(1,) * 5):
    def penalty(t):
        parts = [cp.Variable(len(g)) for g in WINDOWS]
        total = sum(np.eye(P)[:, g] @ part for g, part in zip(WINDOWS, parts, strict=True))
        sizes = cp.hstack([cp.norm(part, ord) for part in parts])
        return np.array(weights) @ sizes + indicator([total == t])

    return penalty


def k_support(t, k=3):
    # The least (s + Σ θ²/u) / 2 over u ≤ s with Σ u ≤ ks.
    s, u, ratios = cp.Variable(), cp.Variable(P), cp.Variable(P)
    cones = cp.SOC(u + ratios, cp.vstack([2 * t, u - ratios]))
    return (s + cp.sum(ratios)) / 2 + indicator([cones, u <= s, cp.sum(u) <= k * s])


def rows(ord):
    return lambda t: cp.sum(cp.norm(t, ord, axis=1))


def dirty(t):
    shared = cp.Variable(t.shape)
    return l1(t - shared) + 2.5 * rows("inf")(shared)


def variation(t):
    return sum(l1(cp.diff(t, axis=axis)) for axis in range(t.ndim))


def on_graph(t):
    return EDGE_WEIGHTS @ cp.abs(t[EDGES[:, 0]] - t[EDGES[:, 1]])


def box(t, lower, upper=None):
    return indicator([t >= lower] + ([] if upper is None else [t <= upper]), err_tol=1e-7)


def divergence(t):
    if t.is_constant():
        t = cp.Constant(np.maximum(t.value, 0))
    return cp.sum(cp.rel_entr(t, PRIOR)) + indicator([cp.sum(t) == 1], err_tol=1e-7)


def entropy(t):
    u = cp.Variable()
    return 1 - cp.entr(u) + indicator([u >= cp.norm2(t)])


MATRIX, GRAPH = (P, TASKS), reg.TotalVariation(EDGES, EDGE_WEIGHTS)
CASES = {name: Case(*pair) for name, pair in penalties(P).items()} | {
    "linf": Case(reg.Linf(), cp.norm_inf),
    "k-support": Case(reg.KSupport(3), k_support),
    "group inf": Case(reg.Group(GROUPS, np.inf, WEIGHTS[:4]), grouped(GROUPS, "inf", WEIGHTS[:4])),
    "rows": Case(reg.Group(), rows(2), MATRIX),
    "rows inf": Case(reg.Group(ord=np.inf), rows("inf"), MATRIX),
    "overlapping": Case(reg.OverlappingGroup(WINDOWS, 2, WEIGHTS), grouped(WINDOWS, 2, WEIGHTS)),
    "overlapping inf, one free": Case(
        reg.OverlappingGroup(WINDOWS, np.inf, ONE_FREE), grouped(WINDOWS, "inf", ONE_FREE)
    ),
    "latent": Case(reg.LatentGroup(WINDOWS, 2, WEIGHTS), latent(2, WEIGHTS)),
    "latent inf, one free": Case(
        reg.LatentGroup(WINDOWS, np.inf, ONE_FREE), latent("inf", ONE_FREE)
    ),
    "trace": Case(reg.Trace(), cp.normNuc, MATRIX),
    "dirty": Case(reg.Dirty(2.5), dirty, MATRIX),
    "chain": Case(reg.TotalVariation(), variation),
    "grid": Case(reg.TotalVariation(), variation, MATRIX),
    "graph": Case(GRAPH, on_graph),
    "kl": Case(reg.KL(PRIOR), divergence),
    "gaussian kl": Case(reg.GaussianKL(), lambda t: cp.sum_squares(t) / 2),
    "polynomial": Case(reg.OfNorm(reg.L1(), reg.Polynomial(2)), lambda t: l1(t) ** 2 + 0.25),
    "insensitive": Case(reg.OfNorm(reg.L1(), reg.Insensitive(1)), lambda t: cp.maximum(l1(t), 1)),
    "logistic": Case(reg.OfNorm(reg.L2(), reg.Logistic()), lambda t: cp.logistic(cp.norm2(t))),
    "exponential": Case(
        reg.OfNorm(reg.Group(GROUPS), reg.Exponential()), lambda t: cp.exp(grouped(GROUPS)(t)) - 1
    ),
    "entropy": Case(reg.OfNorm(reg.L2(), reg.Entropy()), entropy),
    "own function": Case(reg.OfNorm(reg.Linf(), lambda z: z**2), lambda t: cp.norm_inf(t) ** 2),
    "non-negative": Case(reg.NonNegative(), lambda t: box(t, 0)),
    "l1 + non-negative": Case(reg.L1() + reg.NonNegative(), lambda t: l1(t) + box(t, 0)),
    "elastic net + box": Case(
        reg.ElasticNet() + reg.Box(0.05, 0.5),
        lambda t: l1(t) + cp.sum_squares(t) + 0.25 + box(t, 0.05, 0.5),
    ),
    "group + box": Case(
        reg.Group(GROUPS) + reg.Box(-0.2, 0.5), lambda t: grouped(GROUPS)(t) + box(t, -0.2, 0.5)
    ),
    "sparse group": Case(
        reg.L1() + 2 * reg.Group(GROUPS), lambda t: l1(t) + 2 * grouped(GROUPS)(t)
    ),
    "fused": Case(reg.L1() + 0.5 * reg.TotalVariation(), lambda t: l1(t) + 0.5 * variation(t)),
    "fused, half free": Case(
        reg.L1(HALF) + reg.TotalVariation(), lambda t: HALF @ cp.abs(t) + variation(t)
    ),
    "graph + non-negative": Case(GRAPH + reg.NonNegative(), lambda t: on_graph(t) + box(t, 0)),
    "l1 + trace": Case(reg.L1() + reg.Trace(), lambda t: l1(t) + cp.normNuc(t), MATRIX),
    "latent + l1 + box": Case(
        reg.LatentGroup(WINDOWS) + reg.L1() + reg.Box(-0.2, 0.5),
        lambda t: latent()(t) + l1(t) + box(t, -0.2, 0.5),
    ),
}
