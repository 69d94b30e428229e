"""Sparse designs: their storage and products, and how SciPy's and JAX's matrices become one."""

from jaxcons.sparse.design import SparseDesign
from jaxcons.sparse.formats import as_sparse, is_sparse, to_design

__all__ = ["SparseDesign", "as_sparse", "is_sparse", "to_design"]
