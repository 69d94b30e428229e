"""`ExponentialFamily`, `Custom` and `check_loss`. Solves share shapes, to compile once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxcons as jc
from jaxcons import families, losses, noise, populations
from jaxcons import regularizers as reg
from jaxcons.hessians import DenseHessian
from jaxcons.losses.base import Duality, DualPoint, Point
from jaxcons.solvers.problem import Problem
from tests.reference import regression

KEY, Z = jax.random.key(0), np.random.default_rng(0).standard_normal((50, 2)) + 1


def gaussian(theta):
    return -(theta[:, 0] ** 2) / (4 * theta[:, 1]) - jnp.log(-2 * theta[:, 1]) / 2


def moments(x, init=((0, -0.5), (0, -0.5)), **options):
    return losses.ExponentialFamily(np.stack([x, x**2], -1), gaussian, init=init, **options)


def not_converged(loss, regularizer):
    with pytest.warns(jc.ConvergenceWarning):
        return jc.solve(loss, regularizer, 0.0).status


class TestExponentialFamily:
    @pytest.mark.parametrize("units", [(1, 1), (1e6, 1e-6), (1e-8, 1e-8), (1e8, 1e8)])
    def test_gaussians_of_unknown_variance_in_any_units(self, units):
        x, counts = Z * units, np.arange(50) % 3
        solution = jc.solve(moments(x, weights=counts), reg.L1(), 0.0)
        x = x.repeat(counts, axis=0)
        assert_allclose(solution.params, np.c_[x.mean(0), [-0.5, -0.5]] / x.var(0)[:, None], 1e-8)
        assert (solution.status, solution.gap) == (jc.Status.STATIONARY, np.inf)

    def test_new_statistics_do_not_recompile(self, caplog):
        jc.solve(moments(Z), reg.L1(), 0.1)
        with jax.log_compiles():
            jc.solve(moments(2 * Z), reg.L1(), 0.2)
        assert "Compiling" not in caplog.text

    def test_samples_with_no_variance_have_no_fit(self):
        assert not_converged(moments(Z * [1, 0] + 3), reg.L1()) == jc.Status.NO_MINIMUM

    def test_a_family_has_a_gap(self):
        def poisson(mean):
            return losses.ExponentialFamily(np.outer([0.5, 1.5], mean), families.Poisson())

        mean = np.array([0, 1.05, 1e4])
        best = np.log([0.1, 1, 1e4 - 0.1])
        minimum = np.sum(np.exp(best) - mean * best + 0.1 * np.abs(best))
        solution = jc.solve(poisson(mean), reg.L1(), 0.1)
        assert solution.status == jc.Status.OPTIMAL
        assert_allclose(solution.params, best, 1e-7)
        with pytest.warns(jc.ConvergenceWarning):
            early = jc.solve(poisson(mean), reg.L1(), 0.1, max_steps=10)
        assert 0 < early.objective - minimum <= early.gap < np.inf
        assert not_converged(poisson(mean), reg.L1()) == jc.Status.NO_MINIMUM
        assert not_converged(poisson(np.zeros(3)), reg.L1()) == jc.Status.NO_MINIMUM

    @pytest.mark.parametrize(
        "population",
        [
            # Enough entries to be drawn in blocks, of which the last is partly used.
            populations.ExponentialFamily(np.linspace(-1, 1, 40), families.Bernoulli()),
            populations.ExponentialFamily(
                -2.0,
                lambda theta: -jnp.log(-theta),
                lambda key, n: jax.random.exponential(key, (n,)) / 2,
                noise.SubExponential(0.25, 0.5),
            ),
        ],
    )
    def test_the_expected_loss_is_the_mean_of_the_draws(self, population):
        expected, at = population.expected_loss(KEY, 11), -np.ones_like(population.theta_star)
        draw = jax.jit(jax.vmap(lambda key: population.draw(key, expected)(at)))
        values = draw(jax.random.split(KEY, 4000))
        assert stats.ttest_1samp(values, float(expected(at))).pvalue > 1e-6

    def test_a_sweep_has_the_paper_s_rate(self):
        population = populations.ExponentialFamily(np.linspace(-1, 1, 40), families.Bernoulli())
        result = jc.sweep(population, reg.L1(), [11], trials=200)
        assert result.check().ok
        assert_allclose(result.eps_theory, 0.5 * np.sqrt(2 * np.log(2 * 40 / 0.05) / 11))
        mean = special.expit(population.theta_star)
        counts = np.random.default_rng(0).binomial(11, mean, (2000, 40))
        deviations = np.abs(counts / 11 - mean).max(axis=1)
        assert stats.ttest_ind(result.deviations[0], deviations).pvalue > 1e-6


def mixture(theta, data, shares):
    """Least squares, Huber's, Cauchy's or Poisson's loss, as the data says."""
    eta = data["X"] @ theta
    size = jnp.abs(eta - data["y"])
    huber = jnp.where(size < 1, size**2 / 2, size - 0.5)
    poisson = jnp.exp(shares[3] * eta) - data["y"] * eta
    return shares @ jnp.stack([size**2 / 2, huber, jnp.log1p(size**2), poisson]).mean(axis=1)


class TestCustom:
    UNITS = np.geomspace(1e-5, 1e5, 20)
    X, y = regression()[0] * UNITS, regression()[1]
    TRUTH = np.linspace(1, 2, 20) / UNITS

    def loss(self, kind, y, init):
        return losses.Custom(mixture, init, ({"X": self.X, "y": y}, np.eye(4)[kind]))

    @pytest.mark.parametrize(
        ("kind", "size", "start"),
        [(0, 1, 0), (0, 1e-9, 0), (0, 1, 1), (0, 1, 1e6), (1, 1e3, 0), (2, 1, 0.5), (3, 0.1, 50)],
    )
    def test_it_finds_an_exact_fit_whatever_the_units_and_the_start(self, kind, size, start):
        truth = size * self.TRUTH
        y = np.exp(self.X @ truth) if kind == 3 else self.X @ truth
        solution = jc.solve(self.loss(kind, y, start * truth), reg.L1(), 0.0)
        assert solution.status == jc.Status.STATIONARY
        assert_allclose(solution.params, truth, 1e-8)

    def test_a_penalized_fit_from_the_unpenalized_one(self):
        loss = self.loss(0, self.y, np.linalg.solve(self.X.T @ self.X, self.X.T @ self.y))
        assert_allclose(jc.lambda_max(loss, reg.L1()), np.abs(self.X.T @ self.y).max() / 50)
        params = np.asarray(jc.solve(loss, reg.L1(), 0.1).params)
        pull = self.X.T @ (self.y - self.X @ params) / 50
        assert 0 < np.count_nonzero(params) < 20
        assert_allclose(pull, np.where(params, 0.1 * np.sign(params), pull.clip(-0.1, 0.1)), 1e-3)

    def test_a_step_that_all_coordinates_share_does_not_hide_a_flat_one(self):
        loss = losses.Custom(lambda t: total((t - 1) ** 2, np.r_[1e24, 1]), np.r_[1.0, 0])

        @jax.jit
        def residual(loss):
            problem = Problem.build(loss, reg.L2())
            return problem.residual(problem.null, 0.0, None)

        assert residual(loss._replace(init=np.r_[1.0, 1])) == 0
        assert residual(loss) > 1e-11

    def test_an_endless_fall_is_not_convergence(self):
        X = np.c_[self.X[:, :-1], np.arange(50) < 5]
        data = {"X": X, "y": 1 - X[:, -1]}, np.eye(4)[3]
        loss = losses.Custom(mixture, np.zeros(20), data)
        assert not_converged(loss, reg.L1()) == jc.Status.NO_MINIMUM

    def test_devices_do_not_share_their_gradients(self):
        def pull(values):
            return losses.Custom(total, np.zeros(2), (values,)).null_point().gradient

        mesh, split = jax.sharding.Mesh(jax.devices()[:2], "i"), jax.P("i")
        each = jax.jit(jax.shard_map(pull, mesh=mesh, in_specs=split, out_specs=split))
        assert_allclose(each(np.arange(4.0)), np.arange(4.0))

    def test_no_lambda_gives_a_zero_that_is_outside_the_domain(self):
        assert jc.lambda_max(losses.Custom(jnp.log, 1.0), reg.L1()) == np.inf


def total(theta, values):
    return jnp.sum(theta * values)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: moments(Z, init=None), "pass an init inside the domain"),
        (lambda: moments(Z, init=[0, -1]), "the shape of a row"),
        (lambda: moments(Z, weights=-np.ones(50)), r"weights\[0\] is -1"),
        (lambda: losses.ExponentialFamily([[1, np.nan]], jnp.exp), r"statistics\[0, 1\] is nan"),
        (
            lambda: losses.ExponentialFamily([1, 0, 2], families.Bernoulli()),
            r"statistics\[2\] is 2",
        ),
        (lambda: losses.ExponentialFamily([1], families.Poisson), "a Family instance"),
        (lambda: populations.ExponentialFamily([1], jnp.exp), "needs a sampler"),
        (lambda: losses.Custom(jnp.exp, [0, 0]), r"one number.*shape \(2,\)"),
        (lambda: losses.Custom(jnp.log, -1), "inside the domain"),
        (lambda: losses.Custom(jnp.sqrt, 0), "the gradient at init"),
        (lambda: losses.Custom(total, 0, (np.r_[1, np.nan],)), r"data\[0\]\[1\] is nan"),
        (lambda: losses.Custom(total, 0, ("a",)), r"data\[0\] must be a dense array"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_nan_that_the_function_skips_is_allowed():
    loss = losses.Custom(lambda t, y: total(t, jnp.nan_to_num(y)), 0, (np.r_[3, np.nan],))
    assert loss(2) == 6


FAULTS = {
    "start": "finite at start",
    "value": "evaluate must agree",
    "value_at": "value_at must agree",
    "null": "null_point must be",
    "intercept": "the best intercept",
    "gradient": "the gradient must match",
    "concave": "must be convex",
    "skew": "must be symmetric",
    "hessian": "the Hessian must match",
    "quartic": "declares `quadratic`",
    "gap": "below the suboptimality",
}


class Faulty(jc.Loss, Duality):
    """`‖θ − 1‖²/2 + b²/2`. The faults are numbers, so that one program serves them all."""

    by: dict
    quadratic = intercept = True

    def __call__(self, params, intercept):
        squares = jnp.sum((params - 1) ** 2) / 2 * (1 - 200 * self.by["concave"])
        rest = self.by["quartic"] * jnp.sum(params**4) + intercept**2 / 2
        return jnp.where(self.by["start"] > 0, jnp.inf, squares + rest)

    def start(self):
        return jnp.zeros(3)

    def evaluate(self, params):
        by = self.by
        value, gradient = jax.value_and_grad(self)(params, by["intercept"])
        value *= 1 + by["value"]
        return Point(params, by["intercept"], value, 0.0, gradient + by["gradient"])

    def null_point(self):
        return self.evaluate(self.start() + self.by["null"])

    def value_at(self, point):
        return self(point.params, point.intercept) + self.by["value_at"]

    def hessian(self, point):
        errors = self.by["hessian"] + self.by["skew"] * np.tri(3)
        return DenseHessian(jax.hessian(self)(point.params, 0.0) + errors, False)

    def duality(self):
        return self

    def quick_dual_point(self, point, direction=None):
        return DualPoint(point.gradient, point.gradient, 0.0, 0.0)

    careful_dual_point = quick_dual_point

    def fenchel_young(self, point, dual, shrink):
        return jnp.sum(((1 - shrink) * dual.residual) ** 2) / 2 * (1 - self.by["gap"])


def faulty(fault):
    return Faulty({name: np.array(0.01 * (name == fault)) for name in FAULTS})


class TestCheckLoss:
    def test_a_sound_loss_passes(self):
        jc.testing.check_loss(faulty(None))

    @pytest.mark.parametrize("fault", FAULTS)
    def test_it_names_a_fault(self, fault):
        with pytest.raises(AssertionError, match=FAULTS[fault]):
            jc.testing.check_loss(faulty(fault))

    def test_it_stays_inside_a_restricted_domain(self):
        jc.testing.check_loss(moments(Z))

    def test_it_names_a_loss_that_cannot_be_traced(self):
        class Branching(jc.Loss):
            def __call__(self, params):
                return params if params > 0 else -params

            def start(self):
                return jnp.ones(())

        with pytest.raises(AssertionError, match="under jit and vmap"):
            jc.testing.check_loss(Branching())
        loss = Branching()
        vars(loss)["scale"] = 2
        with pytest.raises(AssertionError, match=r"\['scale'\] must be annotated"):
            jc.testing.check_loss(loss)


def test_a_field_may_have_the_name_of_a_method_of_the_base():
    class Distance(jc.Loss):
        samples: jax.Array
        weight: float

        def __call__(self, params, intercept=None):
            return self.weight * jnp.sum((params - self.samples) ** 2)

        def start(self):
            return jnp.zeros_like(self.samples)

    assert jax.jit(Distance.__call__)(Distance(jnp.ones(2), 3.0), jnp.zeros(2)) == 6
