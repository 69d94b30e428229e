"""Clustering that chooses the number of clusters."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClusterMixin
from sklearn.preprocessing import StandardScaler

from jaxcons.estimators.base import Estimator
from jaxcons.estimators.mixture import Mixture
from jaxcons.estimators.validation import validated
from jaxcons.families import Family
from jaxcons.families.classical import as_family
from jaxcons.losses import Clustering
from jaxcons.regularizers import Group, Regularizer

_labels, _partition = jax.jit(Clustering.labels), jax.jit(Mixture.partition)


@dataclasses.dataclass(eq=False, repr=False)
class Clusterer(ClusterMixin, Estimator):
    """Minimizes the mean of `minⱼ cost(θⱼ, x)`, plus `λ R(θ)`, over a row θⱼ per cluster.

    By default that is k-means on standardized columns, less the clusters that do not pay for
    their distance from the mean. The fit is a local minimum.

    More clusters always lower that cost on held-out samples too. So `"cv"` judges a partition by
    the held-out `−log P(cluster) − log P(x | cluster)`, with the shares, the means and for
    Gaussian data a common covariance all taken from the other samples, and with Student's tails
    so that no outlier decides. The same measure settles whether the rows of zeros keep the samples
    that are nearest to them.

    Args:
        regularizer: R; `Group()` by default.
        family: gives the cost; `Gaussian()` by default. Gaussian data is centered.
        lam: a number or `"cv"`.
        max_clusters: the rows of θ.
        standardize: for the Gaussian family, whether the columns are given unit spread.
        starts: how many k-means++ starts each fit tries.
        cv: as for `Regressor`, and so is the rest.

    Attributes:
        labels_: each sample's cluster, from 0 for the largest.
        n_clusters_: how many there are.
        cluster_centers_: the mean of each one's samples. θ itself is shrunk, and sets the labels.
        lam_: as for `Regressor`, and so are `solution_` and `cv_`.

    >>> from jaxcons.estimators import Clusterer
    >>> model = Clusterer(lam=0.1, max_clusters=4).fit([[0.0], [0.1], [0.2], [9.0], [9.2]])
    >>> print(model.labels_, model.cluster_centers_.ravel().round(4))
    [0 0 0 1 1] [0.1 9.1]
    """

    _rules = ("cv",)

    regularizer: Regularizer | None = None
    family: Family | None = None
    lam: float | str = "cv"
    _: dataclasses.KW_ONLY
    max_clusters: int = 8
    starts: int = 8
    lams: Any = 20

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X. y is ignored."""
        self._forget()
        X = validated(self, X, reset=True)
        self._family = family = as_family(self.family)
        gaussian = family.concordance == 0
        self._scaler = StandardScaler(with_mean=gaussian, with_std=gaussian and self.standardize)
        scaled = self._scaler.set_output(transform="default").fit_transform(X)

        with jax.enable_x64(True):
            loss = Mixture(scaled, family, self.max_clusters, starts=self.starts, seed=self._seed())
            regularizer = self._penalty(Group())
            if gaussian and regularizer.constrained:
                raise ValueError("Gaussian data is centered, so a constraint would not hold")
            solution = self._solve(loss, regularizer, self.cv)
            sizes = np.bincount(_partition(loss, solution.params, loss.weights))
        self.n_clusters_ = np.count_nonzero(sizes)
        self._params = solution.params[np.argsort(-sizes, kind="stable")[: self.n_clusters_]]
        self.labels_ = self._labels(X)
        self.cluster_centers_ = np.stack(
            [X[self.labels_ == label].mean(axis=0) for label in range(self.n_clusters_)]
        )
        self.solution_ = solution
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The cluster in which each row of X costs least."""
        return self._labels(validated(self, X, reset=False))

    def _labels(self, X: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            loss = Clustering(self._scaler.transform(X), self._family, len(self._params))
            return np.array(_labels(loss, self._params))

    def _spans(self, usual: float) -> tuple[float, ...]:
        return (1e-3,)
