"""Empirical losses `L_n`. Each is a callable pytree that holds its data."""

from jaxcons.losses.base import Loss
from jaxcons.losses.clustering import Clustering
from jaxcons.losses.custom import Custom
from jaxcons.losses.exponential_family import ExponentialFamily
from jaxcons.losses.exponential_pca import ExponentialPCA
from jaxcons.losses.gaussian_graphical import GaussianGraphical
from jaxcons.losses.gaussian_posterior import GaussianPosterior
from jaxcons.losses.glm import GLM
from jaxcons.losses.ising import Ising
from jaxcons.losses.max_margin import MaxMargin
from jaxcons.losses.nonparametric import Nonparametric
from jaxcons.losses.pac_bayes import PACBayes

__all__ = [
    "GLM",
    "Clustering",
    "Custom",
    "ExponentialFamily",
    "ExponentialPCA",
    "GaussianGraphical",
    "GaussianPosterior",
    "Ising",
    "Loss",
    "MaxMargin",
    "Nonparametric",
    "PACBayes",
]
