"""Checks to run on a loss or a regularizer of your own. They need no other solver."""

from jaxcons.testing.losses import check_loss
from jaxcons.testing.regularizers import check_regularizer

__all__ = ["check_loss", "check_regularizer"]
