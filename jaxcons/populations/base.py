"""What a sweep needs to know of the distribution that data comes from."""

import math
from abc import ABC, abstractmethod
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcons.arrays import Numeric, symmetrized
from jaxcons.families import Family
from jaxcons.inputs import as_matrix, as_scalar
from jaxcons.losses import Loss
from jaxcons.noise import Noise
from jaxcons.pytree import Node
from jaxcons.requirements import Requirement, enforce, expect, finite, positive, symmetric


class Population(Node, ABC):
    """The base of populations: the paper's D, with its θ* and its expected loss L.

    >>> population = populations.GLM([1.0, 0.0], families.Bernoulli())
    >>> expected = population.expected_loss(jax.random.key(0), n=100)
    >>> loss = population.draw(jax.random.key(1), expected)
    >>> bool(jc.deviation(loss, expected, reg.L1()) > 0)
    True
    """

    theta_star: Numeric

    @abstractmethod
    def expected_loss(self, key: Array, n: int) -> Loss:
        """L for n samples. The key draws what stays fixed between trials, such as the design."""

    @abstractmethod
    def draw(self, key: Array, expected: Loss) -> Loss:
        """One `L_n` whose expectation is `expected`."""

    @abstractmethod
    def noise(self, expected: Loss) -> Noise:
        """A tail bound that the draws obey."""

    def reduce(self, expected: Loss) -> tuple["Population", Loss]:
        """A cheaper population and its expected loss, whose draws of `L_n` have the same law."""
        return self, expected

    def reduced(self, key: Array, n: int) -> tuple["Population", Loss] | None:
        """`reduce(expected_loss(key, n))`, where that can be had without making n of anything.

        Its `noise` must give the same tightest rate.
        """
        return None

    def trial_size(self, expected: Loss) -> int:
        """About how many numbers the largest array of one trial holds. It sizes the chunks."""
        sides = (max(np.shape(leaf), default=1) for leaf in jax.tree.leaves(expected))
        return max(*sides, math.prod(expected.params_shape), getattr(expected, "n", None) or 1)


def noise_scale(sigma: Any, family: Family) -> Numeric:
    """The `sigma` of a family's `sample`, which only a family with a free scale may be given."""
    expect(family, Family, "family", "families.Poisson()")
    sigma = as_scalar(sigma, "sigma")
    must = f"be left out, since {family!r} sets the size of the noise"
    enforce(Requirement("sigma", must, sigma, family.free_scale | (sigma == 1)))
    enforce(positive("sigma", sigma))
    return sigma


def symmetric_matrix(values: Any, name: str) -> Numeric:
    """A finite matrix that is symmetric but for rounding, which is removed."""
    matrix = as_matrix(values, name, "(nodes, nodes)")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, not of shape {matrix.shape}")
    enforce(finite(name, matrix), symmetric(name, matrix, np.abs(np.asarray(matrix)).max()))
    return symmetrized(matrix)
