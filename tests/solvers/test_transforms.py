"""The same answers under JAX's transforms, and no needless compiling."""

import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import jaxcons as jc
from jaxcons import arrays, families, inputs, losses
from jaxcons import regularizers as reg
from tests.reference import regression


@pytest.mark.slow
def test_lanes_with_different_working_sets_match_their_solo_fits():
    loss, lams = losses.GLM(*regression(50, 600), intercept=True), np.array([3, 1, 0.3, 2e-4])
    batch = jax.jit(jax.vmap(jc.solve, (None, None, 0)))(loss, reg.ElasticNet(), lams)
    assert batch.converged.all()
    for lam, params in zip(lams, batch.params, strict=True):
        assert_allclose(params, jc.solve(loss, reg.ElasticNet(), lam).params, atol=1e-7)


@pytest.mark.slow
def test_a_bad_lane_is_flagged_and_harms_no_other():
    X, y = regression()
    Xs, ys, lams = np.tile(X, (6, 1, 1)), np.tile((y > 0) * 1.0, (6, 1)), np.full(6, 0.05)
    ys[1, 0], ys[2, 0], Xs[3, 4, 5], lams[4] = np.nan, 2, np.inf, -1

    def fit(X, y, lam):
        return jc.solve(losses.GLM(X, y, families.Bernoulli(), intercept=True), reg.L1(), lam)

    batch, solo = jax.vmap(fit)(Xs, ys, lams), fit(X, y > 0, 0.05)
    assert (batch.status[1:5] == jc.Status.INVALID_INPUT).all()
    assert not batch.steps[1:5].any()
    assert jnp.isnan(batch.params[1:5]).all()
    assert_allclose(batch.params[::5], [solo.params] * 2, atol=1e-8)
    assert_allclose(batch.intercept[::5], solo.intercept, atol=1e-8)


@pytest.mark.slow
def test_shard_map_over_paths():
    X, y = regression(30, 260)
    loss = losses.GLM(X, y > 0, families.Bernoulli(), intercept=True)
    groups, lams = reg.Group.from_labels(np.arange(260) // 2), np.array([0.2, 0.1, 0.05, 0.02])
    sharded = jax.shard_map(
        jc.solve_path,
        mesh=Mesh(jax.devices()[:2], "i"),
        in_specs=(P(), P(), P("i")),
        out_specs=P("i"),
    )
    assert_allclose(
        jax.jit(sharded)(loss, groups, lams).params,
        jc.solve_path(loss, groups, lams).params,
        atol=1e-7,
    )


def test_new_values_never_retrace():
    class Counted(reg.Group):
        @chex.assert_max_traces(n=1)
        def requirements_once(self):
            return reg.Group.requirements(self)

        def requirements(self):
            return (
                self.requirements_once() if isinstance(self.weights, jax.core.Tracer) else iter(())
            )

    rng = np.random.default_rng(0)
    for lam in (0.1, np.float64(0.2), np.float32(0.3), 1, jnp.asarray(0.4)):
        loss = losses.GLM(rng.standard_normal((30, 6)), rng.integers(0, 5, 30))
        groups = Counted(rng.permutation(6).reshape(3, 2), weights=rng.integers(1, 4, 3))
        assert jc.solve(loss, groups, lam, max_steps=int(rng.integers(1000, 2000))).converged


def test_a_setting_that_stays_on_an_accelerator_has_the_type_of_a_number(monkeypatch):
    monkeypatch.setattr(arrays, "on_cpu", lambda: False)
    for value in (jnp.asarray(0.4), jnp.asarray(1), jnp.float32(0.3)):
        assert jax.typeof(inputs.as_scalar(value, "lam")) == jax.typeof(np.float64(0.1))


def test_objects_are_pytrees():
    loss = losses.GLM(*regression())
    assert_allclose(jax.jit(loss)(jnp.ones(20)), loss(np.ones(20)))
    assert jax.eval_shape(jc.solve, loss, reg.L1(), 0.1).params.shape == (20,)
    assert jax.tree.leaves(jax.tree.map(lambda _: 0, reg.L1([1, 2]))) == [0]


def test_a_field_may_have_a_type_that_is_not_defined_yet():
    class Shifted(reg.L2):
        origin: Later = None  # noqa: F821

    assert jax.tree.leaves(Shifted(origin=2.0)) == [2.0]


@pytest.mark.slow
def test_default_precision_in_a_fresh_process():
    program = """
import sys, jax, numpy as np, jaxcons as jc
assert not jax.config.jax_enable_x64 and not {"matplotlib", "pandas", "sklearn"} & set(sys.modules)
rng = np.random.default_rng(0)
X = 1e7 + 3 * rng.standard_normal((50, 3)).round(1)
y = (X - 1e7) @ [2, -1, 0.5]
for data in (X, (10 * (X - 1e7)).round().astype(int)):
    fit = jc.solve(jc.losses.GLM(data, y, intercept=True), jc.regularizers.L1(), 0)
    assert fit.params.dtype == np.float32
    np.testing.assert_allclose(fit.params / fit.params[0], [1, -0.5, 0.25], atol=1e-4)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
