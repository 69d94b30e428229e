"""The other convex losses, each with a 6 x 6 θ."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pytest

from jaxcons import families, losses
from tests.losses.pairs import OFF, PENALTIES, D
from tests.reference import least
from tests.stress.harness import SHARES, awkward_columns, check, generator, random_settings

pytestmark = pytest.mark.slow

STATES = np.array(list(itertools.product([-1, 1], repeat=D)))
COSTS = {  # Of η and y. None is negative.
    "squares": lambda eta, y: cp.square(eta - y) / 2,
    "counts": lambda eta, y: cp.exp(eta) - cp.multiply(y, eta + 1 - np.log(np.maximum(y, 1))),
    "gamma": lambda eta, y: eta - np.log(y) - 1 + cp.exp(np.log(y) - eta),
    "hinge": lambda eta, y: cp.pos(1 - cp.multiply(y, eta)),
    "logistic": lambda eta, y: cp.logistic(-cp.multiply(y, eta)),
}


class Kind(NamedTuple):
    """A loss of an array and of weights. Samples are rows, unless they are entries."""

    loss: Callable
    draw: Callable  #: `(n, rng, sometimes) -> array`.
    cost: Callable  #: `(array, weights that sum to 1, θ, intercept) -> expression`.
    of_entries: bool = False
    intercepts: int = 0
    symmetric: bool = False
    seen: np.ndarray = np.ones((D, D))  #: The entries that the regularizer sees.
    units: Callable = lambda array: 1.0  #: Those of θ, which cvxpy needs to be near 1.


def correlated(n, rng, sometimes):
    return awkward_columns(rng.normal(size=(n, D)) + rng.normal(size=(n, 1)), rng, sometimes)


def spreads(X):
    spread = np.std(X - X[0], axis=0)
    return np.where(spread > 0, spread, 1)


def graphical(penalize_diagonal):
    def cost(X, _, t, intercept):
        units = np.outer(spreads(X), spreads(X))
        S, scaled = np.cov((X - X[0]).T, bias=True) / units, cp.multiply(units, t)
        return cp.trace(S @ scaled) - cp.log_det(scaled)

    return Kind(
        lambda _, X: losses.GaussianGraphical(X, penalize_diagonal=penalize_diagonal),
        correlated,
        cost,
        symmetric=True,
        seen=OFF + penalize_diagonal * np.eye(D),
        units=lambda X: 1 / np.outer(spreads(X), spreads(X)),
    )


def ising(method, penalize_diagonal):
    def draw(n, rng, sometimes):
        spins = np.sign(rng.normal(size=(n, D)) + rng.normal(size=(n, 1)) + sometimes())
        if sometimes():
            spins[:, -1] = spins[:, 0]
        if sometimes() and penalize_diagonal:
            spins[:, rng.integers(D)] = 1
        if sometimes() and method == "pseudo":
            spins[1:][rng.random((n - 1, D)) < 0.3] = np.nan
            spins[1:][-1:] = np.nan
        return spins

    def exact(spins, weights, t, intercept):
        def energies(x):
            pairs = cp.multiply(x @ cp.multiply(np.triu(OFF), t), x)
            return cp.sum(pairs, axis=1) + x @ cp.diag(t)

        return cp.log_sum_exp(energies(STATES)) - weights @ energies(spins)

    def pseudo(spins, weights, t, intercept):
        counted = weights[:, None] * ~np.isnan(spins)
        means = np.nansum(counted * spins, axis=0) / counted.sum(axis=0)
        filled = np.where(np.isnan(spins), means, spins)
        fields = filled @ cp.multiply(OFF, t) + cp.outer(np.ones(len(filled)), cp.diag(t))
        return cp.sum(cp.multiply(counted, COSTS["logistic"](2 * fields, filled)))

    return Kind(
        lambda weights, spins: losses.Ising(
            spins, method, penalize_diagonal=penalize_diagonal, weights=weights
        ),
        draw,
        exact if method == "exact" else pseudo,
        symmetric=True,
        seen=OFF + penalize_diagonal * np.eye(D),
    )


def entrywise(name, build, offsets=False):
    def draw(n, rng, sometimes):
        scores = np.outer(*rng.normal(size=(2, D))) + rng.normal(size=(D, D)) / 2
        if sometimes():
            scores[:, -1] = scores[:, 0]
        if name == "squares":
            Y = awkward_columns(scores, rng, sometimes)
        elif name == "counts":
            Y = rng.poisson(np.exp(scores / 2) * (1e4 if sometimes() else 3)) * 1.0
        elif name == "gamma":
            Y = rng.gamma(3, np.exp(scores / 2)) * 10 ** (sometimes() * rng.uniform(-4, 4, D))
        else:
            Y = np.sign(scores)
        missing = rng.random((D, D)) < rng.choice([0, 0.2, 0.8])
        missing[rng.integers(D)] |= sometimes()
        missing[:, rng.integers(D)] |= sometimes()
        missing[0, 0] = False
        return np.where(missing, np.nan, Y)

    def cost(Y, weights, t, intercept):
        if offsets:
            t = t + cp.outer(intercept[:D], np.ones(D)) + cp.outer(np.ones(D), intercept[D:])
        known = (weights > 0) & ~np.isnan(Y)
        return weights[known] / weights[known].sum() @ COSTS[name](t[known], Y[known])

    def units(Y):
        return max(np.nanmax(np.abs(Y)), 1e-300) if name == "squares" else 1.0

    def loss(weights, Y):
        return build(Y, weights=weights)

    return Kind(loss, draw, cost, True, 2 * D * offsets, units=units)


def pca(name, family, offsets):
    build = partial(losses.ExponentialPCA, family=family, intercept=offsets)
    return entrywise(name, build, offsets)


def regression(name, family):
    """The array is X, and beside it six responses."""

    def draw(n, rng, sometimes):
        X = rng.normal(size=(n, D))
        eta = X[:, :2] @ rng.normal(size=(2, D)) / 2
        if name == "gamma":
            Y = rng.gamma(3, np.exp(eta)) * 10 ** (sometimes() * rng.uniform(-4, 4))
        else:
            Y = np.eye(D)[np.argmax(eta + (not sometimes()) * rng.gumbel(size=(n, D)), axis=1)]
        return np.hstack([awkward_columns(X, rng, sometimes), Y])

    def cost(array, weights, t, intercept):
        (X, Y), weights = np.hsplit(array[weights > 0], 2), weights[weights > 0]
        if name == "gamma":
            return cp.sum(weights @ COSTS[name](X @ t + cp.outer(np.ones(len(X)), intercept), Y))
        return weights @ (cp.log_sum_exp(X @ t, axis=1) - cp.sum(cp.multiply(Y, X @ t), axis=1))

    def loss(weights, array):
        options = {"intercept": name == "gamma", "weights": weights}
        return losses.GLM(array[:, :D], array[:, D:], family, **options)

    def units(array):
        sizes = np.abs(array[:, :D]).max(axis=0)
        return 1 / np.where(sizes > 0, sizes, 1)[:, None] * np.ones(D)

    return Kind(loss, draw, cost, intercepts=D * (name == "gamma"), units=units)


def rates():
    def draw(n, rng, sometimes):
        means = np.exp(rng.normal(size=(D, D))) * (1e4 if sometimes() else 1)
        return rng.poisson(means, (n, D, D)) * 1.0

    return Kind(
        lambda weights, T: losses.ExponentialFamily(T, families.Poisson(), weights=weights),
        draw,
        lambda T, weights, t, _: cp.sum(cp.exp(t) - cp.multiply(np.tensordot(weights, T, 1), t)),
    )


KINDS = {
    "graphical": graphical(False),
    "graphical, penalized diagonal": graphical(True),
    "ising": ising("exact", False),
    "ising, penalized fields": ising("exact", True),
    "pseudo": ising("pseudo", False),
    "pseudo, penalized fields": ising("pseudo", True),
    "pca": pca("squares", families.Gaussian(), False),
    "pca, offsets": pca("squares", families.Gaussian(), True),
    "pca, counts": pca("counts", families.Poisson(), False),
    "pca, counts, offsets": pca("counts", families.Poisson(), True),
    "pca, gamma, offsets": pca("gamma", families.Gamma(), True),
    "hinge": entrywise("hinge", losses.MaxMargin),
    "logistic": entrywise("logistic", partial(losses.MaxMargin, margin="logistic")),
    "gamma": regression("gamma", families.Gamma()),
    "multinomial": regression("multinomial", families.Multinomial()),
    "rates": rates(),
}


class Setting(NamedTuple):
    kind: str
    penalty: str
    dtype: str
    n: int

    def __str__(self):
        return " ".join(map(str, self))

    @property
    def regularizer(self):
        return PENALTIES[self.penalty][0]

    def loss(self, weights, array):
        return KINDS[self.kind].loss(weights, array)

    def draw(self, seed):
        (rng, sometimes), kind = generator(self, seed), KINDS[self.kind]
        array = kind.draw(self.n, rng, sometimes)
        weights = rng.uniform(0.5, 2, (D, D) if kind.of_entries else self.n)
        if sometimes():
            weights.flat[1:] *= rng.random(weights.size - 1) < 0.7
        data = tuple(x.astype(self.dtype).astype(float) for x in (weights, array))
        return Drawn(kind, *PENALTIES[self.penalty], self.dtype, data, rng.choice(SHARES))


class Drawn(NamedTuple):
    kind: Kind
    regularizer: object
    penalty: Callable
    dtype: str
    data: tuple
    share: float

    def twin(self, lam):
        """The samples reweighted, and reversed if they are rows."""
        weights, array = (x if self.kind.of_entries else x[::-1] for x in self.data)
        return (8 * weights, array), lam, 1

    def cost(self, params, intercept):
        weights, array = self.data
        return self.kind.cost(array, weights / weights.sum(), params, intercept)

    def shown(self, params):
        return cp.multiply(self.kind.seen, params)

    def objective(self, lam, params, intercept):
        params, intercept = cp.Constant(params), cp.Constant(np.asarray(intercept, float))
        with np.errstate(over="ignore", invalid="ignore"):
            value = least(self.cost(params, intercept))
        return value + (lam * least(self.penalty(self.shown(params))) if lam else 0)

    def minimize(self, lam):
        units = self.kind.units(self.data[1])
        params = cp.multiply(units, cp.Variable((D, D), symmetric=self.kind.symmetric))
        intercept = cp.Variable(max(self.kind.intercepts, 1))
        intercept = intercept * (units if self.kind.of_entries else 1)
        size = units**2 if self.kind.of_entries else 1
        least((self.cost(params, intercept) + lam * self.penalty(self.shown(params))) / size)
        inside = np.where(self.kind.seen, self.regularizer.feasible(params.value), params.value)
        return inside, intercept.value if self.kind.intercepts else 0.0

    def unit(self, loss, null):
        return loss.null_deviance(null)

    def blur(self, params, intercept):
        """Intercepts are rounded after the gap is found, and so are the data's means."""
        size, eps = np.abs(intercept).max(), np.finfo(self.dtype).eps
        steps = 4 * eps * size * np.random.default_rng(0).choice([-1, 1], (4, *intercept.shape))
        values = [self.objective(0, params, intercept + step) for step in (0, *steps) if size]
        return np.ptp(values or [0]) + 1e-14


def random_setting(rng):
    kind, penalty = str(rng.choice(list(KINDS))), str(rng.choice(list(PENALTIES)))
    few = [1, 4] if "penalized" in kind or kind in ("multinomial", "rates") else [12]
    n = rng.choice([40, 40, *few])
    if n == 1 and penalty == "grid" and "graphical" in kind:
        n = 4  # With S = 0 a constant added to Θ lowers the loss for ever, so nothing is solved.
    return Setting(kind, penalty, str(rng.choice(["float32", "float64"])), int(n))


SETTINGS = random_settings(
    random_setting,
    [Setting("pca, offsets", "trace", "float64", 40), Setting("graphical", "l1", "float32", 12)],
)


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
@pytest.mark.filterwarnings("ignore")
def test_a_fit_is_within_its_gap_however_it_is_called(setting, record_property):
    check(setting, record_property)
