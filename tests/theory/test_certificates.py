"""Certificates: closed forms, and how often any of their statements is false."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, special, stats

import jaxcons as jc
from jaxcons import families, losses, noise
from jaxcons import regularizers as reg
from jaxcons.losses.composed import Composed
from jaxcons.losses.nonparametric import Rows
from tests.theory.monte_carlo import covers

rng = np.random.default_rng(0)
N, DELTA, LASSO = 40, 0.2, reg.L1()
X = rng.standard_normal((N, 3)) @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]] * [1, 100, 0.01] + [0, 500, 3]
TRUTH, WEIGHTS = np.array([2.0, -0.01, 0.0]), rng.integers(0, 4, N)
MEAN = 1 + X @ TRUTH
Y = MEAN + rng.standard_normal(N)


def at(loss, params, lam=0.1):
    """Any θ may be certified, which spares these tests a solver for each kind of loss."""
    params, zero = loss.as_params(params), np.zeros(())
    return jc.Solution(params, intercept_at(loss, params), np.asarray(lam), *[zero] * 5)


@jax.jit
def intercept_at(loss, params):
    return loss.evaluate(params).intercept


def certified(loss, params, delta=0.05, **options):
    return jc.certify(loss, LASSO, at(loss, params), delta, **options)


def trials(expected, truth, draw, count=200, intercept=None, fit=None, **options):
    """The certificates of many draws, and whether each has a false statement."""
    value, certificates, missed = jax.jit(type(expected).__call__), [], []
    least = value(expected, truth, intercept)
    for _ in range(count):
        loss = draw()
        certificate = certified(loss, truth if fit is None else fit(loss), DELTA, **options)
        low, high = certificate.intercept_interval
        excess = value(expected, certificate.coefficients, certificate.intercept) - least
        missed.append(
            np.any((certificate.lower > truth) | (certificate.upper < truth))
            or (intercept is not None and np.any((low > intercept) | (high < intercept)))
            or excess > certificate.excess_loss(np.abs(truth).sum())
        )
        certificates.append(certificate)
    return certificates, missed


def least_squares(loss):
    return np.linalg.lstsq(np.c_[X, np.ones(N)], loss.y)[0][:3]


@pytest.mark.slow
def test_least_squares_has_students_intervals_wherever_the_fit_is():
    design = np.c_[X, np.ones(N)]
    estimate, rss = np.linalg.lstsq(design, Y)[:2]
    errors = np.sqrt(rss / (N - 4) * np.linalg.inv(design.T @ design).diagonal())
    half = stats.t.isf(0.75 * 0.05 / 8, N - 4) * errors
    for given, options in [(X, {}), (X, {"standardize": True}), (sparse.csr_array(X), {})]:
        certificate = certified(losses.GLM(given, Y, intercept=True, **options), [1.0, 0, 5])
        low, high = certificate.intercept_interval
        assert_allclose(np.r_[certificate.lower, low], estimate - half)
        assert_allclose(np.r_[certificate.upper, high], estimate + half)
        assert certificate.finite_sample
        assert certificate.signs.tolist() == [1, -1, 0]


def test_float32_is_certified_in_float64():
    with jax.enable_x64(False):
        certificate = certified(losses.GLM(X, Y, intercept=True), TRUTH)
    assert certificate.lower.dtype == np.float64
    assert_allclose(
        certificate.lower, certified(losses.GLM(X, Y, intercept=True), TRUTH).lower, 1e-3
    )


COV = linalg.toeplitz(0.7 ** np.arange(N))
ROOT = np.linalg.cholesky(COV)
LAWS = {
    "unknown sigma": (None, lambda: 3 * rng.standard_normal(N), None),
    "weights": (noise.Gaussian(), lambda: 3 * rng.standard_normal(N), WEIGHTS),
    "bounded": (noise.Bounded(2), lambda: rng.choice([-1.0, 1.0], N), WEIGHTS),
    "student": (noise.FiniteVariance(3**0.5), lambda: rng.standard_t(3, N), None),
    "correlated": (noise.Gaussian(cov=COV), lambda: ROOT @ rng.standard_normal(N), None),
    "mixing": (noise.Mixing(2, 4, 0), lambda: np.repeat(rng.choice([-1.0, 1.0], 10), 4), None),
}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.slow
def test_least_squares_covers(law):
    model, errors, weights = LAWS[law]
    expected = losses.GLM(X, MEAN, intercept=True, weights=weights)

    def draw():
        return expected.with_response(MEAN + errors())

    found, missed = trials(expected, TRUTH, draw, 150, 1.0, least_squares, noise=model)
    assert covers(missed, DELTA)
    assert all(c.finite_sample and np.isfinite([*c.upper, c.excess_loss()]).all() for c in found)


@pytest.mark.slow
def test_an_autoregression_covers():
    missed = []
    for _ in range(60):
        series = np.zeros(2001)
        for i, shock in enumerate(rng.choice([-1.0, 1.0], 2000)):
            series[i + 1] = 0.5 * series[i] + shock
        loss = losses.GLM(series[:-1, None], series[1:], intercept=True)
        certificate = certified(loss, [0.0], DELTA, noise=noise.Martingale(1, bound=2))
        missed.append(not certificate.lower <= 0.5 <= certificate.upper)
        assert certificate.finite_sample
        assert certificate.signs == 1
    assert covers(missed, DELTA)


@pytest.mark.parametrize("name", ["Bernoulli", "Poisson"])
@pytest.mark.slow
def test_many_samples_have_proved_intervals(name):
    design, truth, family = (
        rng.choice([-1.0, 1.0], (5000, 2)),
        np.array([0.5, 0]),
        getattr(families, name)(),
    )
    mean = np.asarray(family.mean(design @ truth - 0.3))
    expected, counts = losses.GLM(design, mean, family, intercept=True), name == "Poisson"

    def draw():
        return expected.with_response(rng.poisson(mean) if counts else rng.binomial(1, mean))

    model = noise.SubExponential(mean.max(), 1 / 3) if counts else None
    found, missed = trials(expected, truth, draw, 60, -0.3, lambda _: 0.8 * truth, noise=model)
    assert covers(missed, DELTA)
    assert all(c.finite_sample and c.signs[0] == 1 and c.excess_loss() < 0.05 for c in found)


@pytest.mark.parametrize("name", ["Gaussian", "Bernoulli", "Multinomial"])
@pytest.mark.slow
def test_the_excess_loss_of_an_overfit_is_covered_with_no_intervals(name):
    family, design = getattr(families, name)(), rng.choice([-1.0, 1.0], (200, 201))
    truth = np.zeros((201, 3) if name == "Multinomial" else 201)
    mean = family.mean(design @ truth)
    expected, sample = losses.GLM(design, mean, family, intercept=True), jax.jit(family.sample)

    def draw():
        return expected.with_response(sample(jax.random.key(rng.integers(2**30)), mean, 1.0))

    def overfit(loss):
        pull = design.T @ (np.asarray(loss.y) - np.mean(loss.y, axis=0)) / 200
        return pull * (np.abs(pull) == np.abs(pull).max()) / float(family.variance(mean).max())

    options = {"noise": noise.Gaussian() if name == "Gaussian" else None, "asymptotic": False}
    found, missed = trials(expected, truth, draw, 60, 0 * truth[0], overfit, **options)
    assert covers(missed, DELTA)
    assert all(c.finite_sample and c.vacuous and c.excess_loss() == np.inf for c in found)
    assert np.median([c.excess_loss(0) for c in found]) < 0.25 * np.size(truth[0])
    assert "No intervals" in repr(found[0])


@pytest.mark.parametrize("regularizer", [LASSO, reg.ElasticNet(), reg.Tikhonov()], ids=repr)
@pytest.mark.slow
def test_the_bound_over_a_ball_holds_on_every_draw_within_the_rate(regularizer):
    design, model = rng.standard_normal((20, 30)), noise.Gaussian(0.1)
    expected = losses.GLM(design, design[:, 0])
    loss = expected.with_response(design[:, 0] + 0.1 * rng.standard_normal(20))
    assert jc.deviation(loss, expected, regularizer) < jc.rate(loss, regularizer, model, 0.05 / 8)
    rivals = jc.solve_path(expected, regularizer, np.geomspace(2, 1e-3, 12)).params
    fit = jax.tree.map(lambda x: x[4], jc.solve_path(loss, regularizer, np.geomspace(2, 1e-2, 12)))
    certificate = jc.certify(loss, regularizer, fit, noise=model, asymptotic=False)
    bounds = certificate.excess_loss(jax.vmap(regularizer)(rivals))
    slack = bounds - (expected(fit.params) - jax.vmap(expected)(rivals))
    assert 0 < slack.min() < 0.25


def test_a_precision_matrix_covers():
    truth = np.array([[2, -0.08, 0], [-0.08, 0.01, 0], [0, 0, 1.0]])
    covariance = np.linalg.inv(truth)

    def draw():
        return losses.GaussianGraphical(rng.multivariate_normal([5, 5, 5], covariance, 60))

    expected = losses.GaussianGraphical.from_covariance(covariance, 60)
    found, missed = trials(expected, truth, draw, fit=lambda loss: np.linalg.inv(loss.covariance))
    assert covers(missed, DELTA)
    assert np.mean([c.finite_sample and c.signs[0, 1] == c.signs[1, 0] == -1 for c in found]) > 0.9
    assert len(found[0].to_dataframe()) == 6


def test_an_exponential_family_covers():
    chances = np.array([0.1, 0.5, 0.8])
    expected = losses.ExponentialFamily(chances[None], families.Bernoulli())

    def draw():
        return losses.ExponentialFamily(rng.random((100, 3)) < chances, families.Bernoulli())

    found, missed = trials(expected, special.logit(chances), draw, 100)
    assert covers(missed, DELTA)
    assert np.mean([c.finite_sample and c.signs.tolist() == [-1, 0, 1] for c in found]) > 0.9


@pytest.mark.slow
def test_overdispersed_counts_are_covered_but_not_called_proved():
    design, truth = rng.standard_normal((300, 2)), np.array([0.5, 0])
    mean = np.exp(1 + design @ truth)
    expected = losses.GLM(design, mean, families.Poisson(), intercept=True)

    def draw():
        return expected.with_response(rng.poisson(mean * rng.exponential(size=300)))

    found, missed = trials(expected, truth, draw, 100, 1.0)
    assert covers(missed, DELTA)
    assert not any(c.finite_sample for c in found)
    assert np.mean([c.signs[0] for c in found]) > 0.9
    assert "ASYMPTOTIC" in repr(found[0])


@pytest.mark.parametrize(
    ("y", "options"),
    [(np.c_[Y, Y], {}), (np.round(Y), {"offset": X[:, 0]}), (Y, {"weights": WEIGHTS})],
)
def test_the_default_proves_nothing_of_responses_that_are_no_white_noise(y, options):
    loss = losses.GLM(X, y, intercept=True, **options)
    assert not certified(loss, loss.start()).finite_sample
    assert "declined" in repr(certified(loss, loss.start(), asymptotic=False))


@pytest.mark.slow
def test_the_debiased_lasso_covers_correlated_columns():
    design = rng.multivariate_normal(np.zeros(120), linalg.toeplitz(0.7 ** np.arange(120)), 80)
    design[:, -1], truth = design[:, -2], np.r_[2.0, 0, 0, -2, 0.3, np.zeros(115)]
    expected = losses.GLM(design, design @ truth, intercept=True)

    def draw():
        return expected.with_response(design @ truth + rng.standard_normal(80))

    found, missed = trials(expected, truth, draw, 60, 0.0)
    assert covers(missed, DELTA)
    assert np.mean([c.signs[0] == -c.signs[3] == 1 for c in found]) > 0.9
    assert not found[0].finite_sample
    assert np.isinf(found[0].upper[-2:]).all()


def test_only_identified_columns_have_intervals():
    design = np.c_[X, X[:, 1], np.full(N, 0.1)]
    certificate = certified(losses.GLM(design, Y, intercept=True), np.zeros(5))
    assert np.isinf(certificate.upper).tolist() == [False, True, False, True, True]
    assert "combination of others" in repr(certificate)


def test_rounding_certifies_no_sign():
    certificate = certified(losses.GLM(X, X[:, 0] / 3, intercept=True), TRUTH)
    assert certificate.signs.tolist() == [1, 0, 0]


def test_float32_that_has_lost_the_variation_of_y_certifies_nothing():
    loss = losses.GLM(X.astype(np.float32), (1e9 + Y).astype(np.float32), intercept=True)
    certificate = certified(loss, TRUTH, noise=noise.Gaussian())
    assert np.isinf([*certificate.upper, certificate.excess_loss(1)]).all()
    assert "its rounding" in repr(certificate)


def test_a_poor_intercept_counts_in_the_excess_loss():
    loss = losses.GLM(X, Y - MEAN, intercept=True)
    shifted = at(loss, np.zeros(3))._replace(intercept=np.asarray(5.0))
    assert 12.5 < jc.certify(loss, LASSO, shifted).excess_loss(0) < 20


def test_dependent_samples_keep_only_what_allows_for_them():
    graph = losses.GaussianGraphical(X)
    assert np.isinf(certified(graph, graph.start(), noise=noise.Gaussian(cov=COV)).upper).all()
    slow = certified(losses.GLM(X, Y, intercept=True), TRUTH, noise=noise.Mixing(2, 4, 1e-3))
    assert np.isfinite(slow.upper).all()
    assert "too short" in repr(slow)


def test_a_rate_that_needs_no_draws_is_not_refused_for_a_small_delta():
    loss = losses.GLM(X, Y, intercept=True)
    certificate = certified(loss, TRUTH, 1e-8, noise=noise.Mixing(2, 4, 0))
    assert np.isfinite([*certificate.upper, certificate.excess_loss()]).all()
    assert certificate.notes == ()


def test_a_loss_that_is_a_glm_of_a_reshaped_theta_has_its_certificate():
    class Column(Composed):
        def as_glm(self):
            return self.inner

        def score(self, params, intercept):
            return self.inner.score(params.ravel(), intercept)

        def noise_map(self):
            return self.inner.noise_map()

    glm, model = losses.GLM(X, Y, intercept=True), noise.Gaussian()
    ours = certified(Column(glm, Rows(1)), TRUTH[:, None], noise=model)
    theirs = certified(glm, TRUTH, noise=model)
    assert_allclose(ours.upper, theirs.upper[:, None])
    assert_allclose(ours._ball.heights, theirs._ball.heights)
    assert ours.assumptions == theirs.assumptions


@pytest.mark.parametrize(
    ("loss", "model", "stated"),
    [
        (losses.GLM(X, Y), noise.Gaussian(1), False),
        (losses.GLM(X, np.c_[Y, Y]), noise.Gaussian(1), True),
        (losses.GLM(X, np.c_[Y, Y]), noise.SubGaussian(1), False),
        (losses.ExponentialFamily(X, families.Gaussian()), noise.Gaussian(1), True),
        (losses.ExponentialPCA(X), noise.Gaussian(1), False),
    ],
)
@pytest.mark.slow
def test_independent_tasks_are_listed_where_they_are_assumed(loss, model, stated):
    assert (
        "independent too" in str(certified(loss, loss.start(), noise=model).assumptions)
    ) == stated


def test_the_report():
    frame = pd.DataFrame(X, columns=["dose", "<weight>", "age"])
    certificate = certified(losses.GLM(frame, Y, intercept=True), TRUTH)
    lines = repr(certificate).splitlines()
    assert lines[0] == "Certificate with probability 95%: proved at this sample size"
    assert lines[4].split()[::4] == ["dose", "+"]
    assert "Gaussian" in certificate.assumptions[0]
    assert "&lt;weight&gt;" in certificate._repr_html_()
    assert certificate.to_dataframe().sign.to_dict() == {"dose": 1, "<weight>": -1, "age": 0}
    nothing = certified(losses.GLM(frame, Y - MEAN, intercept=True), np.zeros(3))
    assert nothing.vacuous
    assert "VACUOUS" in repr(nothing)


def test_refusals():
    loss = losses.GLM(X, Y, intercept=True)
    solution = at(loss, TRUTH)
    for call, cause in [
        (lambda: jc.certify(loss, LASSO, TRUTH), "solution must be"),
        (lambda: jc.certify(loss, LASSO, jax.tree.map(lambda x: x[None], solution)), "one fit"),
        (lambda: jc.certify(loss, LASSO, solution, 5), "delta must"),
        (lambda: jc.certify(loss, LASSO, solution).excess_loss(-1), "rho must"),
        (lambda: jax.jit(jc.certify)(loss, LASSO, solution), "cannot be traced"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.slow
def test_a_direction_that_float32_hides_does_not_bias_the_other_intervals():
    rng = np.random.default_rng(0)
    year = rng.integers(2010, 2021, 500) * 1.0
    trend = ((year - 2015) / 5) ** 3
    x, y = np.array([[3], [20]]) * trend + rng.standard_normal((2, 500))
    X = np.c_[x, year, year**2, year**3]  # Given the year, x has no effect.
    for x64 in (False, True):
        with jax.enable_x64(x64):
            loss = losses.GLM(X, y, intercept=True)
            solution = jc.solve(loss, reg.L1(), 1e12)
            found = jc.certify(loss, reg.L1(), solution, noise=noise.Gaussian())
        assert -0.3 < found.lower[0] < 0 < found.upper[0] < 0.3


def test_the_default_noise_follows_the_errors_and_not_the_signal():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(size=300), rng.normal(size=300)]
    laws = {noise.Gaussian: rng.normal(size=300), noise.Bootstrap: rng.lognormal(size=300)}
    for kind, errors in laws.items():
        for signal in 99 * X.T:
            assert type(losses.GLM(X, signal + errors).default_noise()) is kind
