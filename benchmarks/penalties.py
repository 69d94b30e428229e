"""The penalties of the rows: what contenders are told, and how the judge evaluates it in NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import rel_entr

_MAX_REWEIGHTINGS = 20_000


class Penalty:
    """A function of one vector of coefficients, or of a matrix with a column per task."""

    value: Callable[[np.ndarray], float]
    #: The largest inner product with a point of value 1, or None if it has no closed form.
    dual: Callable[[np.ndarray], float] | None = None


class L1(Penalty):
    def value(self, theta: np.ndarray) -> float:
        return np.abs(theta).sum()

    def dual(self, v: np.ndarray) -> float:
        return np.abs(v).max()


class Ridge(Penalty):
    def value(self, theta: np.ndarray) -> float:
        return np.sum(theta**2)


class HalfRidge(Penalty):
    def value(self, theta: np.ndarray) -> float:
        return np.sum(theta**2) / 2


@dataclass
class Norm(Penalty):
    """The 2-norm or the inf-norm of a vector."""

    ord: float

    def value(self, theta: np.ndarray) -> float:
        return np.linalg.norm(theta, self.ord)

    def dual(self, v: np.ndarray) -> float:
        return np.linalg.norm(v, 1 if self.ord == np.inf else 2)


class SquaredL1(Penalty):
    def value(self, theta: np.ndarray) -> float:
        return L1().value(theta) ** 2


@dataclass
class Box(Penalty):
    low: float
    high: float

    def value(self, theta: np.ndarray) -> float:
        return 0.0 if self.low <= theta.min() and theta.max() <= self.high else np.inf


@dataclass
class Divergence(Penalty):
    """From the uniform distribution on so many points."""

    size: int

    def value(self, theta: np.ndarray) -> float:
        return rel_entr(as_distribution(theta), 1 / self.size).sum()


def as_distribution(theta: np.ndarray) -> np.ndarray:
    """A conic solver's answer is only nearly one."""
    return theta.clip(0) / theta.clip(0).sum()


class OffDiagonalL1(L1):
    """Of a symmetric matrix, so each pair counts twice. `dual` is for a zero diagonal."""

    def value(self, theta: np.ndarray) -> float:
        return super().value(off_diagonal(theta))


def off_diagonal(matrix: np.ndarray) -> np.ndarray:
    return matrix - np.diag(matrix.diagonal())


class NonNegativeL1(Penalty):
    def value(self, theta: np.ndarray) -> float:
        return theta.sum() if theta.min() >= 0 else np.inf

    def dual(self, v: np.ndarray) -> float:
        return v.max(initial=0)


@dataclass
class Grouped(Penalty):
    """Groups of adjacent coordinates, in ascending order, that cover a vector."""

    groups: Sequence[range]

    @cached_property
    def columns(self) -> np.ndarray:
        """The groups, end to end."""
        return np.concatenate(self.groups)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(group) for group in self.groups])

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each group begins in `columns`."""
        return np.cumsum(self.sizes) - self.sizes

    def norms(self, theta: np.ndarray, ord: float = 2) -> np.ndarray:
        if ord == np.inf:
            return np.maximum.reduceat(np.abs(theta[self.columns]), self.starts)
        return np.sqrt(np.add.reduceat(theta[self.columns] ** 2, self.starts))


class Group(Grouped):
    """The sum of the 2-norms of disjoint groups."""

    def value(self, theta: np.ndarray) -> float:
        return self.norms(theta).sum()

    def dual(self, v: np.ndarray) -> float:
        return self.norms(v).max()


class Functions(Group):
    """Each group holds the coefficients of one input's basis functions."""


@dataclass
class Overlapping(Grouped):
    """The sum of the 2-norms or inf-norms of groups that overlap."""

    ord: float

    def value(self, theta: np.ndarray) -> float:
        return self.norms(theta, self.ord).sum()


class Latent(Grouped):
    """The least sum of 2-norms of parts that add up to θ, each on one of the groups."""

    def value(self, theta: np.ndarray) -> float:
        """An upper bound: share each coordinate in proportion to the parts' norms, and repeat."""
        parts = np.ones(len(self.groups))
        for _ in range(_MAX_REWEIGHTINGS):
            totals = np.bincount(self.columns, np.repeat(parts, self.sizes))
            v = theta / np.maximum(totals, np.finfo(float).tiny)
            parts = parts * (norms := self.norms(v))
            if parts.sum() * norms.max() <= (1 + 1e-10) * (v @ theta):  # It meets a lower bound.
                break
        return parts.sum()

    dual = Group.dual


@dataclass
class Rows(Penalty):
    """The sum of the 2-norms or inf-norms of the rows."""

    ord: float

    def value(self, theta: np.ndarray) -> float:
        return np.linalg.norm(theta, self.ord, axis=1).sum()

    def dual(self, v: np.ndarray) -> float:
        return np.linalg.norm(v, 1 if self.ord == np.inf else 2, axis=1).max()


class Trace(Penalty):
    def value(self, theta: np.ndarray) -> float:
        return np.linalg.norm(theta, "nuc")

    def dual(self, v: np.ndarray) -> float:
        return np.linalg.norm(v, 2)

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        """By the Gram matrix, which for a tall v is several times faster than an SVD."""
        squares, right = np.linalg.eigh(v.T @ v)
        kept = squares > step**2
        right = right[:, kept]
        return (v @ right * (1 - step / np.sqrt(squares[kept]))) @ right.T


@dataclass
class Dirty(Penalty):
    """The least ‖U‖₁ + ratio ‖V‖₁,∞ over U + V = θ: each row's `ratio` largest magnitudes."""

    ratio: int

    def value(self, theta: np.ndarray) -> float:
        return np.sort(np.abs(theta))[:, -self.ratio :].sum()

    def dual(self, v: np.ndarray) -> float:
        return max(L1().dual(v), Rows(np.inf).dual(v) / self.ratio)


@dataclass
class KSupport(Penalty):
    """The norm whose dual is the 2-norm of the k largest magnitudes."""

    k: int

    def value(self, theta: np.ndarray) -> float:
        """The 2-norm after the small magnitudes are pooled, evenly, into the last of k places."""
        sizes = np.sort(np.abs(theta))[::-1]
        pooled = np.cumsum(sizes[::-1])[::-1][: self.k] / np.arange(self.k, 0, -1)
        first = np.argmax(pooled >= sizes[: self.k])
        return np.sqrt(np.sum(sizes[:first] ** 2) + (self.k - first) * pooled[first] ** 2)

    def dual(self, v: np.ndarray) -> float:
        return np.linalg.norm(np.sort(np.abs(v))[-self.k :])


class TotalVariation(Penalty):
    """The sum of absolute differences between neighbours along each axis."""

    def value(self, theta: np.ndarray) -> float:
        return sum(np.abs(np.diff(theta, axis=axis)).sum() for axis in range(theta.ndim))


class Chain(TotalVariation):
    """The total variation of a vector."""

    def dual(self, v: np.ndarray) -> float:
        """For a `v` that sums to zero; for any other it is infinite."""
        return np.abs(np.cumsum(v)).max()


@dataclass
class L1Plus(Penalty):
    """‖θ‖₁ + weight · other(θ)."""

    weight: float
    other: Penalty

    def value(self, theta: np.ndarray) -> float:
        return L1().value(theta) + self.weight * self.other.value(theta)
