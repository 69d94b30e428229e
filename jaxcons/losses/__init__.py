"""Empirical losses `L_n`. Each is a callable pytree that holds its data."""

from jaxcons.losses.base import Loss
from jaxcons.losses.clustering import Clustering
from jaxcons.losses.exponential_pca import ExponentialPCA
from jaxcons.losses.gaussian_graphical import GaussianGraphical
from jaxcons.losses.gaussian_posterior import GaussianPosterior
from jaxcons.losses.glm import GLM
from jaxcons.losses.ising import Ising
from jaxcons.losses.max_margin import MaxMargin
from jaxcons.losses.pac_bayes import PACBayes

__all__ = [
    "GLM",
    "Clustering",
    "ExponentialPCA",
    "GaussianGraphical",
    "GaussianPosterior",
    "Ising",
    "Loss",
    "MaxMargin",
    "PACBayes",
]
