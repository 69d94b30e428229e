"""GLMs of every shape, with every convex regularizer."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pytest

import jaxcons as jc
from jaxcons import losses
from jaxcons import regularizers as reg
from tests.catalogue import CASES, Case, P, l1
from tests.reference import FAMILIES, Model, least, responses
from tests.stress.harness import SHARES, awkward_columns, check, generator, random_settings

pytestmark = pytest.mark.slow

ANY_WIDTH = ["l2", "tikhonov", "elastic net", "linf", "non-negative", "l1 + non-negative"]
PENALTIES = CASES | {"plain l1": Case(reg.L1(), l1)}


class Setting(NamedTuple):
    family: str
    penalty: str
    dtype: str
    n: int
    p: int
    intercept: bool

    def __str__(self):
        return " ".join(map(str, self))

    @property
    def regularizer(self):
        return PENALTIES[self.penalty].regularizer

    def loss(self, X, y, weights):
        return losses.GLM(X, y, FAMILIES[self.family], intercept=self.intercept, weights=weights)

    def draw(self, seed):
        rng, sometimes = generator(self, seed)
        n, p, tasks = self.n, self.p, PENALTIES[self.penalty].shape[1:]
        X = rng.standard_normal((n, p))
        eta = X[:, :3] @ rng.standard_normal((min(p, 3), *tasks)) / 2
        y, weights = responses(self.family, eta, rng), rng.uniform(0.5, 2, n)
        if sometimes() and self.family == "bernoulli":
            y = (eta > 0) * 1.0
        if sometimes() and self.family == "gaussian":
            y = (y + rng.choice([0, 1e3])) * 10 ** rng.uniform(-4, 4)
        X = awkward_columns(X, rng, sometimes)
        if sometimes():
            weights[1:] *= rng.random(n - 1) < 0.7
        X, y, weights = (x.astype(self.dtype).astype(float) for x in (X, y, weights))
        model = Model(X, y, self.family, self.intercept, weights)
        return Regression(model, PENALTIES[self.penalty], self.dtype, rng.choice(SHARES))


class Regression(NamedTuple):
    model: Model
    case: Case
    dtype: str
    share: float

    @property
    def data(self):
        return self.model.X, self.model.y, self.model.weights

    def twin(self, lam):
        """The samples reversed and reweighted. A norm's λ follows X's units."""
        (X, y, weights), unit = self.data, 1024 if isinstance(self.case.regularizer, jc.Norm) else 1
        return (X[::-1] * unit, y[::-1], 8 * weights[::-1]), lam * unit, unit

    def deviance(self, params, intercept):
        """The loss, less that of a perfect fit, in extended precision."""
        X, y, weights = self.data
        eta, y = (X.astype(np.longdouble) @ params + intercept)[weights > 0], y[weights > 0]
        with np.errstate(over="ignore"):
            if self.model.family == "gaussian":
                costs = (eta - y) ** 2 / 2
            elif self.model.family == "bernoulli":
                costs = np.logaddexp(0, (1 - 2 * y) * eta)
            else:
                costs = np.exp(eta) - y * eta - y + y * np.log(np.maximum(y, 1))
            return float(np.sum(weights[weights > 0] @ costs) / weights.sum())

    def objective(self, lam, params, intercept):
        penalty = least(self.case.penalty(cp.Constant(params))) if lam else 0
        return self.deviance(params, intercept) + lam * penalty

    def minimize(self, lam):
        params, intercept, _ = self.model.minimize(self.case.penalty, lam)
        return np.asarray(self.case.regularizer.feasible(params), float), intercept

    def unit(self, loss, null):
        return null.value

    def blur(self, params, intercept):
        """The intercept is rounded after the gap is found."""
        reach = np.abs(self.model.X).max(axis=0) @ np.abs(params)
        step = self.model.intercept * 4 * np.finfo(self.dtype).eps * reach
        moved = [self.deviance(params, intercept + side * step) for side in (0, 1, -1)]
        return max(moved) - min(moved) + float(np.finfo(np.longdouble).eps)


def random_setting(rng):
    n, p = rng.choice([(30, P), (30, P), (30, P), (6, P), (6, P), (1, P), (20, 1), (8, 300)])
    family, dtype = rng.choice(list(FAMILIES)), rng.choice(["float32", "float64"])
    penalty = rng.choice(list(PENALTIES) if p == P else ["plain l1"] * 3 + ANY_WIDTH)
    intercept = bool(rng.integers(2)) and n > 1
    return Setting(str(family), str(penalty), str(dtype), int(n), int(p), intercept)


SETTINGS = random_settings(
    random_setting,
    [
        Setting("gaussian", "plain l1", "float32", 8, 300, True),
        Setting("bernoulli", "group, one free", "float64", 30, P, True),
    ],
)


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
@pytest.mark.filterwarnings("ignore")
def test_a_fit_is_within_its_gap_however_it_is_called(setting, record_property):
    check(setting, record_property)
