"""Judging a partition by its likelihood, which unlike the k-means cost charges for each cluster."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import inner, matmul, shares
from jaxcons.families import Family
from jaxcons.losses import Clustering

_LEAST_VARIANCE = 1e-3  # Within the clusters, as a share of the whole in the same direction.
_TAIL = 20  # Student's degrees of freedom: nearly Gaussian, but no one outlier can decide.
_SAMPLES_PER_COMPONENT, _NEGLIGIBLE = 5, 1e-8


class Mixture(Clustering):
    """`Clustering`, whose held-out loss is `−log P(cluster) − log P(x | cluster)`."""

    #: For Gaussian data, the leading principal components, of unit variance. They hold the
    #: clusters' means, and are few enough to have a covariance.
    components: Array | None

    def __init__(self, X: np.ndarray, family: Family, max_clusters: int, **options: Any) -> None:
        super().__init__(X, family, max_clusters, **options)
        components = None
        if family.concordance == 0:
            scores, sizes, _ = np.linalg.svd(X, full_matrices=False)
            most = min(2 * max_clusters, max(len(X) // _SAMPLES_PER_COMPONENT, 1))
            components = (len(X) ** 0.5 * scores * (sizes > _NEGLIGIBLE * sizes[0]))[:, :most]
        self._assign(components=components)

    def score(self, params: Array, intercept: Array) -> Array:
        others = shares(self.weights == 0)
        return inner(self.weights, self._surprise(self.partition(params, others), others))

    def partition(self, params: Array, weights: Array) -> Array:
        """Each sample's label, with or without a cluster for the rows of zeros, as suits `weights`.

        Spare rows rest at the origin for free, where they would take the edge of any cluster.
        """
        labels = self._labels(params), self._labels_without(jnp.array(-1), params)
        with_it, without = (inner(weights, self._surprise(each, weights)) for each in labels)
        return jnp.where(with_it < without, *labels)

    def _surprise(self, labels: Array, weights: Array) -> Array:
        """Each sample's loss, in the mixture that is estimated with these weights."""
        points = self.X if self.components is None else self.components
        known = self._replace(X=points, weights=weights)
        sizes, means = known._means(labels)
        # A cluster that has no weight counts as one sample, at the mean of all.
        means = jnp.where(sizes > 0, means, known._center())
        of_label = -jnp.log(jnp.maximum(sizes[labels, 0], weights.max()))
        if self.components is None:
            costs = self.family.fenchel_young(self._link(means)[labels], points, 0.0)
            return of_label + self._each(costs)
        errors = points - means[labels]
        variances, axes = jnp.linalg.eigh(matmul(errors.T * weights, errors))
        variances += _LEAST_VARIANCE
        distances = self._each(matmul(errors, axes) ** 2 / variances)
        misfit = (_TAIL + len(variances)) * jnp.log1p(distances / _TAIL)
        return of_label + (misfit + jnp.log(variances).sum()) / 2
