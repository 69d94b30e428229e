"""A function that reads a variable from outside must not be answered from its old value."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import jaxcons as jc
from jaxcons import losses, noise
from jaxcons import regularizers as reg
from jaxcons.sweeps.settings import digest

LEVEL = np.ones(1)


def at_each_level(compute):
    """`compute()` with LEVEL at 2, and then at 3."""
    found = []
    for LEVEL[0] in (2, 3):
        found.append(compute())
    return np.ravel(found)


def distance(params):
    return jnp.sum((params - LEVEL) ** 2)


def test_a_custom_loss():
    slope = jax.jit(lambda loss: jax.grad(loss)(jnp.zeros(1)))
    assert_allclose(at_each_level(lambda: slope(losses.Custom(distance, [0.0]))), [-4, -6])
    assert len({jax.tree.structure(losses.Custom(distance, [start])) for start in (0.0, 1.0)}) == 1


def test_an_objective_to_tune():
    assert_allclose(at_each_level(lambda: jc.tune(distance, 1.0).params), [2, 3], rtol=0.1)


def test_a_margin_and_a_function_of_a_norm():
    def line(t):
        return LEVEL[0] * t

    value = jax.jit(lambda function: function(jnp.ones((1, 1))))
    assert_allclose(at_each_level(lambda: value(losses.MaxMargin([[1]], margin=line))), [2, 3])
    assert_allclose(at_each_level(lambda: value(reg.OfNorm(reg.L1(), line))), [2, 3])


def test_a_sampler_which_a_checkpoint_still_knows_by_name():
    def draw(key, shape):
        return LEVEL * jax.random.rademacher(key, shape)

    size = jax.jit(lambda law: jnp.abs(law.sample(jax.random.key(0), (1, 1), float)))
    assert_allclose(at_each_level(lambda: size(noise.Sampled(draw))), [2, 3])
    assert digest(noise.Sampled(draw).draw) == digest(draw)
