"""Regularizers `R`. Each is a callable pytree with a prox and the paper's scale `c`."""

from jaxcons.regularizers.base import Norm, Regularizer
from jaxcons.regularizers.elastic_net import ElasticNet
from jaxcons.regularizers.group import Group
from jaxcons.regularizers.l1 import L1
from jaxcons.regularizers.l2 import L2
from jaxcons.regularizers.separable import Separable
from jaxcons.regularizers.tikhonov import Tikhonov

__all__ = ["L1", "L2", "ElasticNet", "Group", "Norm", "Regularizer", "Separable", "Tikhonov"]
