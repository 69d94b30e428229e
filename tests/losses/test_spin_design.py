"""The design of the exact Ising likelihood, against the matrix that it stands for."""

from itertools import product

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcons import losses


@pytest.mark.parametrize("d", [1, 7])
def test_its_products_are_those_of_every_state(d):
    rng, (i, j) = np.random.default_rng(0), np.triu_indices(d)
    states = np.array(list(product([1.0, -1.0], repeat=d)))[:, ::-1]
    X = states[:, i] * np.where(i == j, 1, states[:, j])
    weights, (params, center) = rng.random(2**d), rng.standard_normal((2, len(i)))

    @jax.jit
    def products(design):
        sums = design.rmatvec(weights), design.careful_rmatvec(weights)
        squares = design.gram(weights, center), design.column_squares(weights, center)
        return design.matvec(params), *sums, *squares, design.absolute().rmatvec(weights)

    gram, sums = (X - center).T * weights @ (X - center), weights @ X
    expected = X @ params, sums, sums, gram, gram.diagonal(), weights @ np.abs(X)
    for ours, theirs in zip(products(losses.Ising(states).inner.design), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-11)


def test_float32_counts_a_million_rows():
    spins = np.repeat(np.float32([[1, 1], [1, -1], [-1, 1]]), [700_000, 200_000, 100_000], axis=0)
    assert_allclose(losses.Ising(spins).inner.y / 4, [0.7, 0.1, 0.2, 0], rtol=1e-6)
