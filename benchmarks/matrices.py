"""The tasks that fit a matrix at one λ: graphical models, max-margin factorization, completion."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import lsqr
from scipy.special import expit

from benchmarks import penalties as pen
from benchmarks.task import Task, entropy, logistic_cost

_NEWTON_STEPS, _MAX_SPLITTING_STEPS, _STEPS_PER_CHECK = 50, 20_000, 100
_SPLITTING_GAP = 5e-8


class MatrixTask(Task):
    """`loss(θ) + λ · penalty(θ)`. Its own methods take one θ, not a stack."""

    lam: float
    lengthy = True

    @abstractmethod
    def loss(self, theta: np.ndarray) -> float: ...

    @abstractmethod
    def dual_value(self, theta: np.ndarray) -> float:
        """At a feasible dual point, which is optimal if θ is."""

    @property
    def lams(self) -> np.ndarray:
        return np.array([self.lam])

    def objective(self, params: np.ndarray) -> np.ndarray:
        return self.loss(params[0]) + self.lams * self.penalty.value(params[0])

    def lower_bound(self, params: np.ndarray) -> np.ndarray:
        return np.array([self.dual_value(params[0])])

    def _shrinkage(self, gradient: np.ndarray) -> float:
        """The factor that brings a gradient into the dual ball."""
        return self.lam / max(self.lam, self.penalty.dual(gradient))


@dataclass
class GraphicalLasso(MatrixTask):
    """`tr(SΘ) − log det Θ`, with an unpenalized diagonal. With unit variances the null's is d."""

    S: np.ndarray
    n: int
    lam: float

    penalty = pen.OffDiagonalL1()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.S.shape

    def null_params(self) -> np.ndarray:
        return np.diag(1 / self.S.diagonal())[None]

    def loss(self, theta: np.ndarray) -> float:
        return np.sum(self.S * theta) - _log_det((theta + theta.T) / 2)

    def dual_value(self, theta: np.ndarray) -> float:
        """`d + log det W`, for a W that has the diagonal of S and is within λ of it elsewhere."""
        change = np.clip(np.linalg.inv(theta) - self.S, -self.lam, self.lam)
        change = np.where(theta == 0, change, self.lam * np.sign(theta))
        return len(theta) + _log_det(self.S + pen.off_diagonal(change + change.T) / 2)


def _log_det(matrix: np.ndarray) -> float:
    """−∞ unless the matrix is positive definite."""
    try:
        return 2 * np.log(np.linalg.cholesky(matrix).diagonal()).sum()
    except np.linalg.LinAlgError:
        return -np.inf


@dataclass
class Incomplete(MatrixTask):
    """The data is a matrix in which NaN is missing."""

    Y: np.ndarray
    fraction: float  #: λ as a share of λmax.

    @abstractmethod
    def gradient(self, theta: np.ndarray) -> np.ndarray:
        """Of the loss."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.Y.shape

    @cached_property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.Y)

    @cached_property
    def count(self) -> int:
        return int(self.observed.sum())

    @cached_property
    def lam(self) -> float:
        return self.fraction * self.penalty.dual(self.gradient(self._null_fit()))

    def null_params(self) -> np.ndarray:
        return self._null_fit()[None]

    def _null_fit(self) -> np.ndarray:
        return np.zeros(self.shape)


@dataclass
class Votes(Incomplete):
    """Y has a column of ±1 for each voter, and so θ has a column for each."""

    party: np.ndarray | None = None

    @cached_property
    def signs(self) -> np.ndarray:
        return np.nan_to_num(self.Y)

    @cached_property
    def yeas(self) -> np.ndarray:
        return (self.signs > 0).astype(float)

    def notes(self, params: np.ndarray) -> list[str]:
        """How well the sign of each voter's score splits the two largest parties."""
        if self.party is None:
            return []
        names, sizes = np.unique(self.party, return_counts=True)
        first, second = sorted(names[np.argsort(sizes)[-2:]])
        scores = self._scores(params[0])
        ones, others = scores[self.party == first], -scores[self.party == second]
        # The scores' overall sign is arbitrary. A score of zero counts as wrong either way.
        hits = max(([np.sum(s * ones > 0), np.sum(s * others > 0)] for s in (1, -1)), key=sum)
        return [f"separates {hits[0]}/{len(ones)} {first} from {hits[1]}/{len(others)} {second}"]

    def _scores(self, theta: np.ndarray) -> np.ndarray:
        """The first principal component of the voters' columns."""
        return np.linalg.svd(theta - theta.mean(axis=1, keepdims=True), full_matrices=False)[2][0]


class Ising(Votes):
    """The pseudo-likelihood: each vote's logistic cost given the others, averaged over the rows.

    θ is symmetric, with unpenalized fields on its diagonal. A missing vote has no term of its own,
    and counts in the others' as its column's mean.
    """

    penalty = pen.OffDiagonalL1()

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.Y.shape[1],) * 2

    @cached_property
    def spins(self) -> np.ndarray:
        return np.where(self.observed, self.Y, np.nanmean(self.Y, axis=0))

    def loss(self, theta: np.ndarray) -> float:
        return logistic_cost(self._log_odds(theta), self.yeas)[self.observed].sum() / len(self.Y)

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        return self._pulled_back(self._residuals(self._log_odds(theta)))

    def dual_value(self, theta: np.ndarray) -> float:
        eta = self._log_odds(theta)
        for _ in range(_NEWTON_STEPS):  # Free fields need each voter's residuals to sum to zero.
            curvatures = np.sum(self.observed * expit(eta) * expit(-eta), axis=0)
            eta -= np.clip(self._residuals(eta).sum(axis=0) / curvatures, -1, 1)
        residuals = self._residuals(eta)
        if np.abs(residuals.mean(axis=0)).max() > 1e-12:
            return -np.inf
        mean = self.yeas + self._shrinkage(self._pulled_back(residuals)) * residuals
        return entropy(mean).sum() / len(self.Y)

    def _null_fit(self) -> np.ndarray:
        return np.diag(np.arctanh(self.spins.mean(axis=0)))

    def _log_odds(self, theta: np.ndarray) -> np.ndarray:
        return self.spins @ pen.off_diagonal(theta + theta.T) + 2 * theta.diagonal()

    def _residuals(self, eta: np.ndarray) -> np.ndarray:
        return self.observed * expit(eta) - self.yeas

    def _pulled_back(self, residuals: np.ndarray) -> np.ndarray:
        products = self.spins.T @ residuals
        products += products.T
        np.fill_diagonal(products, 2 * residuals.sum(axis=0))
        return products / len(self.Y)

    def _scores(self, theta: np.ndarray) -> np.ndarray:
        """The leading eigenvector of the couplings, with their rows and columns centered."""
        centering = np.eye(len(theta)) - 1 / len(theta)
        return np.linalg.eigh(centering @ pen.off_diagonal(theta) @ centering)[1][:, -1]


class Logistic(Votes):
    """The mean of `log(1 + exp(−Yθ))` over the observed entries."""

    penalty = pen.Trace()

    def loss(self, theta: np.ndarray) -> float:
        return logistic_cost(theta, self.yeas)[self.observed].mean()

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        return (self.observed * expit(theta) - self.yeas) / self.count

    def dual_value(self, theta: np.ndarray) -> float:
        errors = self._shrinkage(self.gradient(theta)) * expit(-self.signs * theta)
        return entropy(errors)[self.observed].mean()


class Hinge(Votes):
    """The mean of `max(0, 1 − Yθ)` over the observed entries."""

    penalty = pen.Trace()
    reference_tol, reference_accuracy = 1e-7, 2e-7  # The gap falls only like 1 / steps.
    #: These suit Douglas-Rachford splitting of the sum of the hinges, not of their mean.
    step, relaxation = 0.1, 1.8

    def loss(self, theta: np.ndarray) -> float:
        return np.maximum(1 - self.signs * theta, 0)[self.observed].mean()

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        return -self.signs * (self.signs * theta < 1) / self.count

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        """Of the sum of the hinges."""
        return v + self.signs * np.clip(1 - self.signs * v, 0, step)

    def dual_value(self, theta: np.ndarray) -> float:
        """The best mean of slopes in [0, 1] that a Douglas-Rachford run from θ finds.

        θ does not tell the slopes at the kinks. Any slopes give a bound once they are shrunk into
        the dual ball, so the run decides only how tight it is.
        """
        z, best, upper = theta.copy(), -np.inf, self.objective(theta[None]).item()
        for steps in range(_MAX_SPLITTING_STEPS):
            x = self.prox(z, self.step)
            low_rank = self.penalty.prox(2 * x - z, self.step * self.count * self.lam)
            if steps % _STEPS_PER_CHECK == 0:
                slopes = np.clip(self.signs * (x - z) / self.step, 0, 1) / self.count
                best = max(best, slopes.sum() * self._shrinkage(self.signs * slopes))
                upper = min(upper, self.objective(low_rank[None]).item())
                if upper - best <= _SPLITTING_GAP:
                    break
            z += self.relaxation * (low_rank - x)
        return best


@dataclass
class Completion(Incomplete):
    """Half the mean squared error, once the best row and column offsets are added to θ."""

    held_out_places: tuple[np.ndarray, np.ndarray]
    held_out: np.ndarray

    penalty = pen.Trace()

    def loss(self, theta: np.ndarray) -> float:
        return np.mean(self._residuals(theta) ** 2) / 2

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        gradient = np.zeros(self.shape)
        gradient[self.observed] = self._residuals(theta) / self.count
        return gradient

    def dual_value(self, theta: np.ndarray) -> float:
        u = self._shrinkage(self.gradient(theta)) * self._residuals(theta)
        return -np.mean(u * (self.Y[self.observed] + u / 2))

    def predictions(self, theta: np.ndarray) -> np.ndarray:
        """θ plus the best offsets. A line with no ratings gets the mean offset of its kind."""
        (rows, columns), left = np.nonzero(self.observed), (self.Y - theta)[self.observed]
        lines, size = np.column_stack([rows, len(theta) + columns]).ravel(), sum(self.shape)
        scale = np.bincount(lines, minlength=size).clip(1) ** -0.5
        starts = np.arange(0, len(lines) + 1, 2)
        design = scipy.sparse.csr_matrix((scale[lines], lines, starts), (self.count, size))
        offsets = scale * lsqr(design, left - left.mean(), atol=1e-14, btol=1e-14)[0]
        return theta + left.mean() + offsets[: len(theta), None] + offsets[len(theta) :]

    def notes(self, params: np.ndarray) -> list[str]:
        fitted, null = (
            np.sqrt(np.mean((self.predictions(theta)[self.held_out_places] - self.held_out) ** 2))
            for theta in (params[0], self._null_fit())
        )
        return [f"held-out RMSE {fitted:.4f}, against {null:.4f} for offsets alone"]

    def _residuals(self, theta: np.ndarray) -> np.ndarray:
        return (self.predictions(theta) - self.Y)[self.observed]
