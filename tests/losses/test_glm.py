import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxcons as jc
from jaxcons import families, losses
from jaxcons import regularizers as reg
from jaxcons.design import DenseDesign
from tests.reference import FAMILIES, Model, regression, responses

X, y = regression()


@pytest.mark.parametrize("family", FAMILIES)
def test_value_intercept_gradient_and_hessian(family):
    rng = np.random.default_rng(1)
    model = Model(
        X + 5, responses(family, X[:, 0], rng), family, True, rng.random(50), rng.random(50)
    )
    loss, params, direction = model.loss(), 0.2 * rng.standard_normal(20), rng.standard_normal(20)
    point = loss.evaluate(jnp.asarray(params))

    def value(move, shift=0.0):
        return model.objective(
            lambda t: t[0], 0, params + move * direction, point.intercept + shift
        )

    h, ahead, behind = (
        1e-6,
        *(loss.evaluate(jnp.asarray(params + t * direction)) for t in (1e-6, -1e-6)),
    )
    assert_allclose(loss(params, point.intercept), value(0))
    assert_allclose((value(0, h) - value(0, -h)) / (2 * h), 0, atol=1e-7)
    assert_allclose(point.gradient @ direction, (value(h) - value(-h)) / (2 * h), rtol=1e-6)
    hessian = loss.hessian(point)
    assert_allclose(hessian @ direction, (ahead.gradient - behind.gradient) / (2 * h), atol=1e-6)
    assert_allclose(hessian.dense() @ direction, hessian @ direction)
    assert_allclose(hessian.diagonal(), np.diag(hessian.dense()))


@pytest.mark.parametrize("family", FAMILIES.values())
def test_family_methods_agree_with_the_log_partition(family):
    eta, other = jnp.array([-3.0, 0.0, 2.5]), jnp.array([1.0, 0.0, -4.0])
    slope = jax.grad(family.log_partition)
    assert_allclose(family.mean(eta), jax.vmap(slope)(eta))
    assert_allclose(family.variance(eta), jax.vmap(jax.grad(slope))(eta))
    assert_allclose(family.link(family.mean(eta)), eta, atol=1e-12)
    mean = family.mean(other)
    bregman = family.log_partition(eta) - family.log_partition(other) - mean * (eta - other)
    assert_allclose(family.fenchel_young(eta, mean / 2, mean / 2), bregman, atol=1e-12)


def test_logistic_loss_at_extreme_scores():
    loss = losses.GLM([[1.0]], [0], families.Bernoulli())
    for score, value, slope in [(-1000.0, 0, 0), (0.0, np.log(2), 0.5), (1000.0, 1000, 1)]:
        point = loss.evaluate(jnp.array([score]))
        assert_allclose([loss([score]), point.value, point.gradient[0]], [value, value, slope])


def test_a_row_of_weight_zero_cannot_overflow():
    loss = losses.GLM([[1.0], [1e6]], [2, 0], families.Poisson(), weights=[1, 0])
    assert_allclose(jax.value_and_grad(lambda t: loss(t[None]))(jnp.array(1.0)), np.e - 2)


def test_column_squares_of_a_large_design():
    rng = np.random.default_rng(0)
    matrix, weights, center = rng.random((701, 900)), rng.random(701), rng.random(900)
    squares = DenseDesign(jnp.asarray(matrix)).column_squares(
        jnp.asarray(weights), jnp.asarray(center)
    )
    assert_allclose(squares, weights @ (matrix - center) ** 2)


def test_a_careful_product_of_many_sorted_terms_is_within_one_rounding():
    rng = np.random.default_rng(0)
    matrix = (1 + rng.random((100_001, 40))).astype(np.float32)
    u = np.sort(rng.standard_normal(100_001)).astype(np.float32)
    product = DenseDesign(jnp.asarray(matrix)).careful_rmatvec(jnp.asarray(u))
    size = np.abs(u.astype(float)) @ matrix
    assert (np.abs(product - u.astype(float) @ matrix) <= np.finfo(np.float32).eps * size).all()


@pytest.mark.parametrize(
    "held",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        jnp.asarray,
        pd.DataFrame,
        lambda a: pd.DataFrame(a).convert_dtypes(),
        lambda a: a.astype(object),
    ],
)
def test_data_as_people_hold_it(held):
    counts = np.round(3 * X).astype(int)
    given = losses.GLM(held(counts), pd.Series(y > 0), families.Bernoulli(), intercept=True)
    clean = losses.GLM(counts * 1.0, (y > 0) * 1.0, families.Bernoulli(), intercept=True)
    assert_allclose(given(X[0], 1.0), clean(X[0], 1.0))


def test_the_loss_does_not_alias_its_input():
    data = X.copy()
    loss = losses.GLM(data, y)
    data[:] = 0
    assert loss(X[0]) == losses.GLM(X, y)(X[0])


def test_rounding_away_the_variation_warns():
    with pytest.warns(UserWarning, match="y varies so little"):
        losses.GLM(X.astype(np.float32), y + 1e8)


def spoiled(values, index, entry):
    values = values.astype(float)
    values[index] = entry
    return values


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": spoiled(X, (3, 7), np.nan)}, r"X must be finite.*X\[3, 7\] is nan"),
        ({"X": jnp.asarray(spoiled(X, (3, 7), np.inf))}, r"X\[3, 7\] is inf"),
        ({"y": spoiled(y, 4, np.nan)}, r"y\[4\] is nan"),
        ({"offset": spoiled(y, 4, -np.inf)}, r"offset\[4\] is -inf"),
        ({"y": y[1:]}, r"y must have shape \(50,\).*\(49,\)"),
        ({"X": y}, r"X must have shape \(samples, features\)"),
        ({"X": X[:0], "y": y[:0]}, "X must have shape"),
        ({"weights": y[:3]}, "weights must have shape"),
        ({"weights": -np.ones(50)}, "weights must be finite and non-negative"),
        ({"weights": np.zeros(50)}, "sum of weights must be positive"),
        ({"y": np.sign(y), "family": families.Bernoulli()}, r"\[0, 1\] for the Bernoulli.* is -1"),
        ({"family": families.Poisson()}, r"\[0, inf\] for the Poisson"),
        ({"y": np.ones(50), "family": families.Bernoulli(), "intercept": True}, "class.*always 1"),
        ({"y": ["no", "yes"] * 25}, "y must be.*numbers.*no"),
        ({"y": sparse.csr_array(X)}, "y must be a dense array.*csr_array"),
        ({"X": X + 1j}, "real numbers"),
        ({"X": np.ma.masked_less(X, 0)}, "masked"),
        ({"family": "poisson"}, "family must be an instance"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        losses.GLM(**({"X": X, "y": y} | arguments))


def test_a_forgotten_intercept_is_an_error():
    with pytest.raises(ValueError, match="has an intercept"):
        losses.GLM(X, y, intercept=True)(X[0])


def test_float32_sums_over_many_like_rows_do_not_drift():
    n = 300_000
    X = np.float32(np.c_[np.ones(n), np.arange(n) % 2])
    y = np.float32(np.arange(n) < n // 3)  # Sorted, so that partial sums grow before they cancel.
    loss = losses.GLM(X, y, families.Bernoulli())
    assert_allclose(jc.solve(loss, reg.L1(), 1 / 15).params, [np.log(2 / 3), 0], atol=1e-4)
    signs = losses.GLM(2 * X - 1, y)
    rate = jc.rate(signs, reg.L1(), jc.noise.SubGaussian(1.0), 0.05)
    assert_allclose(rate, np.sqrt(2 * np.log(4 / 0.05) / n), rtol=5e-5)


@pytest.mark.parametrize(("intercept", "classes"), [(False, 4), (True, 4), (True, 2)])
def test_the_multinomial_matrix_is_its_second_derivative(intercept, classes):
    rng = np.random.default_rng(0)
    X, y = 1 + rng.standard_normal((2100, 3)), np.eye(classes)[rng.integers(classes, size=2100)]
    loss = losses.GLM(X, y, families.Multinomial(), intercept=intercept, weights=rng.random(2100))
    params, direction = rng.standard_normal((2, 3, classes))
    ahead, behind = (loss.evaluate(params + h * direction).gradient for h in (1e-5, -1e-5))
    hessian = loss.hessian(loss.evaluate(params))
    assert hessian.forms_matrix()
    assert_allclose(hessian.model(may_copy=False) @ direction, (ahead - behind) / 2e-5, atol=1e-5)


def test_the_multinomial_matrix_bears_squares_beyond_float32():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((60, 2)) * [1, 1e20], np.eye(4)[rng.integers(4, size=60)]
    X[0] = 1e36
    loss = losses.GLM(X, y, families.Multinomial(), weights=np.arange(60))

    @jax.jit
    def both(loss, direction):
        hessian = loss.hessian(loss.null_point())
        return hessian.model(may_copy=False) @ direction, hessian @ direction

    assert_allclose(*both(loss, rng.standard_normal((2, 4)) / [[1], [1e20]]), rtol=1e-3)
