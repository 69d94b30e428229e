import pickle
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcons as jc
from jaxcons import families, noise, populations
from jaxcons import regularizers as reg

TRUTH = np.array([1.0, -1.0, 0, 0, 0, 0])
GAUSSIAN = populations.GLM(TRUTH, families.Gaussian(), sigma=0.5)


def run(alphas=(1, 2), ns=(50, 20_000), trials=400, **options):
    return jc.sweep(GAUSSIAN, reg.L1(), ns, alphas, trials=trials, **options)


result = cache(run)


def test_gaussian_lasso_agrees_with_the_theory():
    swept, check = result(), result().check()
    assert swept.deviations.shape == (2, 400)
    assert (
        swept.excess_loss.shape == swept.error.shape == swept.signs_recovered.shape == (2, 2, 400)
    )
    assert_allclose(swept.eps_theory, 0.5 * np.sqrt(2 * np.log(12 / 0.05) / swept.ns))
    assert_allclose(swept.loss_bound, np.outer(swept.eps_theory, [4, 6]), atol=1e-9)
    assert check.ok
    assert min(check.tested) > 0
    assert swept.signs_guaranteed.tolist() == [[False, False], [True, True]]


@pytest.mark.slow
def test_an_orthogonal_design_gives_known_laws():
    # With XᵀX = nI the fit is a soft threshold, and the deviation a maximum of |N(0, σ²/n)|.
    population = populations.GLM(TRUTH, design=np.tile(np.eye(6) * 6**0.5, (100, 1)), sigma=0.5)
    swept = jc.sweep(population, reg.L1(), [600], lams=[0.0, 5.0], trials=400)
    law = stats.halfnorm(scale=0.5 / 600**0.5)
    assert stats.kstest(swept.deviations[0], lambda t: law.cdf(t) ** 6).pvalue > 1e-6
    assert_allclose(swept.error[0], [swept.deviations[0], np.ones(400)], atol=1e-8)
    assert_allclose(swept.excess_loss[0, 1], 1)
    assert swept.loss_bound[0, 0] == np.inf
    assert swept.plot().legends[0].texts[1].get_text() == r"$\lambda=5$"


@pytest.mark.parametrize(
    ("family", "regularizer"),
    [
        (families.Bernoulli(), reg.Group([[0, 1], [2, 3], [4, 5]])),
        (families.Poisson(), reg.ElasticNet()),
        (families.Gaussian(), reg.Tikhonov()),
    ],
)
@pytest.mark.slow
def test_other_pairs_agree_with_the_theory(family, regularizer):
    population = populations.GLM(TRUTH, family)
    swept = jc.sweep(population, regularizer, [500], [1, 2], trials=200, certified=0)
    assert swept.check().ok
    assert min(swept.check().tested[:2]) > 300


@pytest.mark.slow
def test_more_features_than_samples_bounds_only_the_loss():
    check = run(ns=[4], certified=0).check()
    assert check.ok
    assert check.tested[1:] == (0, 0)
    assert "Theorem 2 (error): not tested" in repr(check)


def test_a_rate_that_is_too_small_fails():
    assert not run(rate=lambda *arguments: 0.7 * jc.rate(*arguments)).check().ok
    check = run(noise=noise.SubGaussian(0.3)).check()
    assert not check
    assert "FAIL" in repr(check)


def test_the_binomial_test_passes_an_exact_rate_and_fails_past_its_critical_count():
    critical = int(stats.binom.isf(1e-3 / 2, 400, 0.05))
    for count, ok in [(20, True), (critical, True), (critical + 1, False)]:
        eps = np.sort(result().deviations)[:, -count - 1]
        assert replace(result(), eps_theory=eps).check().ok == ok


def test_the_binomial_test_keeps_its_digits_for_many_trials():
    # At δ = 1/2, more than half of an odd number of trials has a chance of exactly 1/2.
    trials, one = 2 * 10**7 + 1, run(None, ns=[50])
    fits = {
        name: np.zeros((1, 0, trials), x.dtype) for name, x in vars(one).items() if np.ndim(x) == 3
    }
    deviations = np.resize(np.float16([2, 0]), (1, trials))
    many = replace(one, delta=0.5, eps_theory=np.ones(1), deviations=deviations, **fits)
    assert_allclose(many.check().p_values, 0.5, rtol=1e-9)


@pytest.mark.parametrize(
    ("field", "theorem"), [("excess_loss", 0), ("error", 1), ("signs_recovered", 2)]
)
def test_one_broken_promise_fails(field, theorem):
    values = getattr(result(), field).copy()
    values[1, 0, result().deviations[1].argmin()] = False if theorem == 2 else 10
    check = replace(result(), **{field: values}).check()
    assert not check.ok
    assert check.violations == tuple(np.eye(3)[theorem])


def test_unconverged_fits_are_counted_apart():
    with pytest.warns(jc.ConvergenceWarning, match="fits did not converge"):
        swept = run(max_steps=1)
    assert swept.check().unconverged == np.sum(~swept.converged) > 1000
    assert np.isnan(swept.summary()["error"][-1])


def test_a_check_that_could_not_fail_does_not_pass():
    few = run(None, trials=2, rate=lambda *_: 1e-9).check()
    unfitted = replace(result(), converged=np.zeros_like(result().converged)).check()
    for check in (few, unfitted):
        assert not check.ok
        assert check.verdict.startswith("INCONCLUSIVE")


def test_a_repeated_n_does_not_narrow_the_slopes():
    population = populations.GLM([1.0, 0.0])
    once, twice = (jc.sweep(population, reg.L1(), [100, 400] * k, trials=200) for k in (1, 2))
    assert_allclose(once.slopes()["eps_empirical"], twice.slopes()["eps_empirical"])


@pytest.mark.slow
def test_a_float32_sweep_measures_the_noise_and_not_the_solver():
    population = populations.GLM(np.float32([1, -1, 0, 0, 0, 0]), sigma=1e-4)
    result = jc.sweep(population, reg.L1(), [100, 10**4], [1], trials=200, certified=0)
    assert_allclose(result.slopes()["error"].value, -0.5, atol=0.04)
    assert result.plain_signs_recovered.mean() > 0.9
    with pytest.raises(ValueError, match="float32 would measure its own rounding"):
        jc.sweep(populations.GLM(population.theta_star, sigma=1e-7), reg.L1(), [100], [1])


def test_the_rate_of_a_matrix_simulates_the_errors_that_its_trials_draw():
    def uneven(key, shape):
        return jax.random.normal(key, shape) * jnp.linspace(1, 5, shape[0])[:, None]

    population = populations.ExponentialPCA(np.zeros((4, 4)), noise=uneven)
    result = jc.sweep(population, reg.L1(), [16], trials=2000)
    errors = np.random.default_rng(0).standard_normal((20_000, 16)) * np.linspace(1, 5, 16)
    expected = np.quantile(np.abs(errors).max(axis=1) / 16, 0.95)
    assert_allclose([result.eps_theory, result.eps_empirical], expected, rtol=0.07)


def test_an_exponential_family_draws_from_a_noise_that_can_sample():
    population = populations.ExponentialFamily([0.0], families.Gaussian(), noise=noise.Gaussian(3))
    result = jc.sweep(population, reg.L1(), [100], trials=2000)
    assert_allclose(result.eps_empirical, 0.3 * stats.norm.ppf(0.975), rtol=0.08)


def test_a_sampler_that_ignores_its_key_is_refused():
    rng, tails = np.random.default_rng(0), noise.SubGaussian(1)
    for population in (
        populations.GLM([1.0], noise=lambda key, shape: rng.normal(size=shape)),
        populations.GLM([1.0], noise=jax.jit(lambda _, s: rng.normal(size=s), static_argnums=1)),
        populations.ExponentialFamily(
            [0.0], families.Gaussian(), lambda key, n: rng.normal(size=(n, 1)), tails
        ),
    ):
        with pytest.raises(ValueError, match="ignores its key"):
            jc.sweep(population, reg.L1(), [10])


def test_a_trial_depends_only_on_seed_n_and_index():
    assert_allclose(
        run(None, ns=[20_000], trials=50_000).deviations[0, :400], result().deviations[1]
    )
    assert not np.any(run(seed=1).deviations == result().deviations)


def test_summary_and_plot():
    frame = result().to_dataframe()
    assert frame[["n", "alpha"]].to_numpy().tolist() == [[50, 1], [50, 2], [20_000, 1], [20_000, 2]]
    assert_allclose(frame.lam, frame.alpha * frame.eps_theory)
    assert_allclose(frame.error[3], np.quantile(result().error[1, 1], 0.95))
    rate_axes, *others = result().plot().axes
    assert (rate_axes.get_xscale(), rate_axes.get_yscale(), len(others)) == ("log", "log", 3)
    assert_allclose(
        [line.get_ydata() for line in rate_axes.lines],
        [result().eps_theory, result().eps_empirical],
    )
    assert len(run(None).plot().axes) == 1


def test_panels_go_into_the_axes_given():
    figure, (left, right) = plt.subplots(1, 2)
    assert result().plot(ax=left) is result().plot(right, "error") is figure
    assert_allclose(left.lines[1].get_ydata(), result().eps_empirical)
    assert_allclose(right.lines[0].get_ydata(), np.quantile(result().error[:, 0], 0.95, axis=1))
    assert right.get_title() == "Error (Theorem 2)"  # In the user's style, which centers it.
    with pytest.raises(ValueError, match="panel must"):
        run(None).plot(panel="error")


def test_to_xarray():
    dataset = result().to_xarray()
    assert_array_equal(dataset.error.sel(n=50, alpha=2), result().error[0, 1])
    assert dataset.deviations.dims == dataset.certified_signs_recovered.dims == ("n", "trial")


def test_bands_and_slopes_cover_a_known_law():
    # Deviations that are exponential with mean 1/√n have known quantiles, and a slope of −1/2.
    rng, scales = np.random.default_rng(0), result().ns ** -0.5
    covered, unfitted = np.zeros(3), run(None)
    for _ in range(300):
        swept = replace(unfitted, deviations=rng.exponential(scales, (400, 2)).T)
        (lower, upper), slope = swept.band(0.2, 0.9), swept.slopes(0.9)["eps_empirical"]
        truth = -np.log(0.2) * scales
        covered += [*((lower <= truth) & (truth <= upper)), slope.lower <= -0.5 <= slope.upper]
    assert np.all(covered >= stats.binom.ppf(1e-6, 300, 0.9))
    assert np.all(covered < 300)
    assert_allclose(swept.eps_at([0.5, 0.1]), np.quantile(swept.deviations, [0.5, 0.9], axis=1))
    assert swept.band(1e-4)[1].tolist() == [np.inf, np.inf]
    assert_allclose(result().slopes()["loss_bound"].value, [-0.5, -0.5], atol=1e-6)


@pytest.mark.parametrize(("family", "n"), [(families.Gaussian(), 12), (families.Bernoulli(), 70)])
@pytest.mark.slow
def test_certified_signs_are_those_of_certify(family, n):
    population = populations.GLM(TRUTH, family)
    swept = jc.sweep(population, reg.L1(), [n], trials=40, certified=30)
    design_key, key = jax.random.split(jax.random.fold_in(jax.random.key(0), n))
    source, expected = population.reduce(population.expected_loss(design_key, n))
    truth = jc.Solution(*(jnp.asarray(x, float) for x in (TRUTH, *np.zeros(7))))
    recovered = [
        np.array_equal(
            jc.certify(
                source.draw(jax.random.fold_in(key, trial), expected),
                reg.L1(),
                truth,
                noise=source.noise(expected),
            ).signs,
            TRUTH,
        )
        for trial in range(30)
    ]
    assert 0 < sum(recovered) < 30
    assert_array_equal(swept.certified_signs_recovered[0], recovered + 10 * [np.nan])


@pytest.mark.slow
def test_on_the_majority_design_only_the_thresholded_lasso_recovers_the_signs():
    population = populations.GLM([1.0, 1, 1, 0, 0, 0], design="majority", sigma=0.15)
    summary = jc.sweep(population, reg.L1(), [100_000], [1, 2], trials=400).summary()
    assert summary["plain_signs_recovered"].max() < 0.05
    assert summary["signs_recovered"].min() > 0.95


def test_save_and_load():
    result().save("result")
    for name, value in vars(jc.load("result")).items():
        assert_array_equal(value, getattr(result(), name))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_file_of_each_format_opens_whole(version):
    path = Path(__file__).with_name(f"format_{version}.npz")
    saved = jc.load(path)
    with np.load(path) as archive:
        for name in archive.keys() & vars(saved).keys():
            assert_array_equal(getattr(saved, name), archive[name])
    assert np.isnan(saved.summary()["certified_signs_recovered"]).all() == (version < 3)
    assert (saved.ns.tolist(), saved.error.shape, saved.swept) == (
        [100, 10_000],
        (2, 2, 20),
        "alphas",
    )
    assert saved.deviations_exact.tolist() == [True, True]
    assert saved.check().ok


def test_damaged_foreign_and_newer_files_are_refused():
    result().save("whole.npz")
    Path("cut.npz").write_bytes(Path("whole.npz").read_bytes()[:2000])
    np.savez("foreign.npz", X=np.ones(3))
    np.savez("newer.npz", jaxcons_sweep_format=99)
    np.savez("odd.npz", jaxcons_sweep_format=[1, 2])
    for name, cause in [
        ("cut", "damaged"),
        ("odd", "not a jaxcons sweep"),
        ("foreign", "not a jaxcons sweep"),
        ("newer", "format 99"),
    ]:
        with pytest.raises(ValueError, match=cause):
            jc.load(f"{name}.npz")


def test_no_flipped_bit_gives_another_result_or_an_obscure_error():
    saved = run(None, trials=5000)
    saved.save("whole.npz")
    whole = Path("whole.npz").read_bytes()
    # From 5000 trials to 1000, which leaves most of the entry unread; then the archive's index.
    shape = whole.index(b"(2, 5000)", whole.index(b"certified_signs_recovered.npy")) + 4
    for place in [shape, *range(shape - 70, shape), *range(len(whole) - 150, len(whole))]:
        flipped = bytearray(whole)
        flipped[place] ^= 4
        Path("flipped.npz").write_bytes(flipped)
        try:
            found = vars(jc.load("flipped.npz"))
        except ValueError as error:
            found = str(error)
        if isinstance(found, str):
            assert "flipped.npz is damaged" in found
        else:
            np.testing.assert_equal(found, vars(saved))


def test_opening_a_file_runs_no_code():
    class Marker:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    result().save("whole.npz")
    with np.load("whole.npz") as archive:
        np.savez("objects.npz", **{**archive, "seed": np.array(Marker())})
    Path("pickle.npz").write_bytes(pickle.dumps(Marker()))
    for name in ("objects.npz", "pickle.npz"):
        with pytest.raises(ValueError, match="not a jaxcons sweep"):
            jc.load(name)
    assert not Path("ran").exists()


def test_n_may_pass_the_whole_numbers_of_32_bits():
    population = populations.GLM(TRUTH, design="gaussian")
    with jax.enable_x64(False):
        swept = jc.sweep(population, reg.L1(), [3e9], trials=50)
    assert 0.1 < swept.eps_empirical / swept.eps_theory < 1.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ns": [100, 0]}, r"ns\[1\] is 0"),
        ({"ns": [10.5]}, "whole numbers"),
        ({"ns": [1e30]}, "ns must be below"),
        ({"ns": []}, "ns must hold"),
        ({"seed": None}, "seed must"),
        ({"seed": 2**32}, "seed must"),
        ({"trials": 0}, "trials must"),
        ({"alphas": [-1]}, "alphas must"),
        ({"lams": [1]}, "not both"),
        ({"delta": 1.5}, "delta must"),
        ({"certified": -1}, "certified must"),
        ({"memory_limit": "2GB"}, "in bytes"),
        ({"mesh": 4}, "mesh must"),
        ({"tol": -1}, "tol must"),
        ({"rate": lambda *_: np.nan}, "the rate must"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(ValueError, match=cause):
        run(**options)
