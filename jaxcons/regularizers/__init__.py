"""Regularizers `R`. Each is a callable pytree with a prox and the paper's scale `c`."""

from jaxcons.regularizers.base import Feature, Norm, Regularizer
from jaxcons.regularizers.box import Box, NonNegative
from jaxcons.regularizers.dirty import Dirty
from jaxcons.regularizers.elastic_net import ElasticNet
from jaxcons.regularizers.gaussian_kl import GaussianKL
from jaxcons.regularizers.group import Group
from jaxcons.regularizers.k_support import KSupport
from jaxcons.regularizers.kl import KL
from jaxcons.regularizers.l1 import L1
from jaxcons.regularizers.l2 import L2
from jaxcons.regularizers.latent import LatentGroup
from jaxcons.regularizers.linf import Linf
from jaxcons.regularizers.lq import Lq
from jaxcons.regularizers.norm_functions import (
    Entropy,
    Exponential,
    Insensitive,
    Logistic,
    NormFunction,
    Polynomial,
)
from jaxcons.regularizers.of_norm import OfNorm
from jaxcons.regularizers.overlapping import OverlappingGroup
from jaxcons.regularizers.separable import Separable
from jaxcons.regularizers.splitting import Composite
from jaxcons.regularizers.tikhonov import Tikhonov
from jaxcons.regularizers.total_variation import TotalVariation
from jaxcons.regularizers.trace import Trace

__all__ = [
    "KL",
    "L1",
    "L2",
    "Box",
    "Composite",
    "Dirty",
    "ElasticNet",
    "Entropy",
    "Exponential",
    "Feature",
    "GaussianKL",
    "Group",
    "Insensitive",
    "KSupport",
    "LatentGroup",
    "Linf",
    "Logistic",
    "Lq",
    "NonNegative",
    "Norm",
    "NormFunction",
    "OfNorm",
    "OverlappingGroup",
    "Polynomial",
    "Regularizer",
    "Separable",
    "Tikhonov",
    "TotalVariation",
    "Trace",
]
