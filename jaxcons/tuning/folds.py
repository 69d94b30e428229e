"""Folds as masks on a loss's samples, so that all of them share its data and one program."""

import warnings
from collections.abc import Callable, Collection
from numbers import Integral
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import is_traced
from jaxcons.bases import Expansion
from jaxcons.families import Family
from jaxcons.losses import Loss
from jaxcons.memory import require_room
from jaxcons.pytree import Node, differ, static
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import Requirement, as_count, enforce, expect
from jaxcons.solvers import ConvergenceWarning, Solution, Status


class Folds(Node):
    """Pairs of a loss to fit and a loss to judge the fit by."""

    loss: Loss
    validation: Loss | None  #: If given, the only fold fits `loss` and is judged by this.
    train: Array | None  #: `(folds, samples)`, of 0 and 1.
    test: Array | None
    shares: Array  #: Each fold's part of all that is held out.
    size: int = static(default=0)  #: How many samples a fold's rate may suppose; see `sized`.

    @classmethod
    def of(cls, loss: Loss, folds: Any, validation: Loss | None, groups: Any, seed: int) -> Self:
        expect(loss, Loss, "loss", "losses.GLM(X, y)")
        if is_traced((loss, validation)):
            raise ValueError("tuning loops in Python, so call it outside jit, vmap and grad")
        dtype, loss = jax.eval_shape(type(loss).start, loss).dtype, loss.for_many_fits()
        if validation is not None:
            _check_validation(loss, validation)
            return cls(loss, validation, None, None, jnp.ones(1, dtype))
        weights = np.asarray(loss.samples().weights)
        train, test = _masks(loss, folds, groups, as_count(seed, "seed", 0))
        for name, mask in (("fitted", train), ("held-out", test)):
            totals = mask @ weights
            enforce(Requirement(f"the {name} weight of fold", "be positive", totals, totals > 0))
        shares = test @ weights / (test @ weights).sum()
        train, test, shares = jax.device_put([x.astype(dtype) for x in (train, test, shares)])
        return cls(loss, None, train, test, shares)

    def sized(self) -> Self:
        """With the fewest samples that a fold is fitted on. Fits do without, to share a program."""
        counted = np.asarray(self.loss.samples().weights) > 0
        return self._replace(size=int(np.sum(np.asarray(self.train) * counted, axis=1).min()))

    def summarized(self) -> Self:
        """The same fits and held-out losses from fewer samples, where the loss allows. No rates."""
        if self.train is None:
            return self
        masks = np.array([self.train, self.test])
        # Samples are alike if every fold treats them alike, which one number each can tell.
        codes = np.random.default_rng(0).integers(2**62, size=masks.shape[:2])
        marks = np.einsum("ij,ijk->k", codes, masks.astype(int))
        _, first, groups = np.unique(marks, return_index=True, return_inverse=True)
        if (found := self.loss.summarized(groups)) is None:
            return self
        train, test = jax.device_put(list(masks[..., first[found[1]]]))
        return self._replace(loss=found[0], train=train, test=test)

    def map[Result](self, function: Callable[..., Result], *per_fold: Any) -> Result:
        """`function(loss to fit, score, *its own arguments)` for all folds at once.

        `score` takes a solution, and gives its held-out loss.
        """

        def of_fold(train: Array | None, test: Array | None, _: Array, *own: Any) -> Result:
            if self.validation is not None:
                return function(self.loss, self._validate, *own)
            assert train is not None
            assert test is not None
            fitted, held_out = (self.loss.subset(mask, self.size) for mask in (train, test))
            return function(fitted, lambda fit: _score(held_out, fit.params, fit.intercept), *own)

        return jax.vmap(of_fold)(self.train, self.test, self.shares, *per_fold)

    def report(self, status: np.ndarray, regularizer: Regularizer) -> None:
        """Raise an error if a fold's input is invalid, and warn of fits that did not converge."""
        if np.any(status == Status.INVALID_INPUT):
            enforce(*self.loss.requirements(), *regularizer.requirements())
            for index, mask in enumerate(() if self.train is None else self.train):
                try:
                    enforce(*self.loss.subset(mask, self.size).requirements())
                except ValueError as error:
                    raise ValueError(f"in fold {index}, {error}; use other folds") from None
            raise ValueError("a fold's λ or regularizer is invalid, or its loss is not finite")
        if failed := np.sum(status > Status.STATIONARY):
            warnings.warn(
                f"{failed} of the folds' {status.size} fits did not converge, so their held-out "
                "losses are inexact; raise max_steps, loosen tol or use float64",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _validate(self, fit: Solution) -> Array:
        assert self.validation is not None
        # Each loss may have standardized its own columns.
        coefficients = self.loss.coefficients(fit.params)
        return self.validation.score(
            *self.validation.from_coefficients(coefficients, fit.intercept)
        )


@jax.checkpoint  # Its derivative is then worked out only by the trials that ask for a slope.
def _score(loss: Loss, params: Array, intercept: Array) -> Array:
    return loss.score(params, intercept)


def is_count(folds: Any) -> bool:
    """Whether `folds` only says how many. As in scikit-learn, None stands for five."""
    return folds is None or isinstance(folds, Integral)


def as_splits(folds: Any, X: Any, y: Any, groups: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows that each fold of a splitter, or of pairs of indices or masks, fits and tests."""
    from sklearn.model_selection import check_cv

    if isinstance(folds, list | tuple) and not all(map(_is_pair, folds)):
        raise ValueError("folds must be a list of pairs, such as [(train, test)] for one split")
    splitter, rows = check_cv(folds), np.arange(X.shape[0])
    shape = splitter.get_n_splits(X, y, groups), len(rows)
    require_room("a mask per fold", shape, float, "use fewer folds", copies=2)
    try:
        pairs = list(splitter.split(X, y, groups))
    except TypeError as error:
        if y is not None:
            raise
        raise ValueError(
            f"folds={splitter!r:.80} failed, and may need classes, which these responses are not; "
            "pass its splits, as in folds=list(splitter.split(X, labels))"
        ) from error
    if not pairs:
        raise ValueError("folds gave no split; a generator can be used only once")
    try:
        return [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in pairs]
    except IndexError as error:
        raise ValueError(f"each fold must choose among the {len(rows)} samples: {error}") from None


def _is_pair(split: Any) -> bool:
    return isinstance(split, Collection) and len(split) == 2 and all(map(np.ndim, split))


def _masks(loss: Loss, folds: Any, groups: Any, seed: int) -> np.ndarray:
    """`(2, folds, samples)`: what each fold fits on, and what it holds out."""
    from sklearn import model_selection as selection

    weights, classes, of_entries = loss.samples()
    counted = np.flatnonzero(np.asarray(weights) > 0)
    # The indices of a user's splitter count every row, or of a matrix the observed entries.
    places = counted if is_count(folds) or of_entries else np.arange(len(weights))
    classes = None if classes is None else np.asarray(classes)[places]
    if own_folds := is_count(folds):
        kinds = (selection.KFold, selection.StratifiedKFold)
        kinds = kinds if groups is None else (selection.GroupKFold, selection.StratifiedGroupKFold)
        groups = None if groups is None else _per_sample(groups, len(weights), places, of_entries)
        count = 5 if folds is None else folds
        folds = kinds[classes is not None](count, shuffle=True, random_state=seed)
    splits = as_splits(folds, places, classes, groups)
    masks = np.zeros((2, len(splits), len(weights)))
    for index, pair in enumerate(splits):
        for side, chosen in enumerate(pair):
            np.add.at(masks[side, index], places[chosen], 1)
        if own_folds:
            masks[:, index, loss.cannot_spare(masks[0, index])] = [[1], [0]]
    return masks


def _per_sample(groups: Any, count: int, places: np.ndarray, of_entries: bool) -> np.ndarray:
    groups, expected = np.asarray(groups), len(places) if of_entries else count
    if groups.shape != (expected,):
        raise ValueError(f"groups must have shape {(expected,)}, not {groups.shape}")
    return groups if of_entries else groups[places]


def _check_validation(loss: Loss, validation: Loss) -> None:
    expect(validation, type(loss), "validation", f"the {type(loss).__name__} of other samples")
    if validation.params_shape != loss.params_shape or validation.intercept != loss.intercept:
        raise ValueError(
            f"validation must have parameters of shape {loss.params_shape}, and an intercept if "
            "and only if the loss has one"
        )
    for kind, advice in ((Family, "the same family"), (Expansion, "the same q and domain=")):
        if any(map(differ, _parts(loss, kind), _parts(validation, kind))):
            raise ValueError(f"validation must be built with {advice} as the loss")
    if loss.names and validation.names and len({loss.names[0], validation.names[0], None}) > 2:
        raise ValueError("validation must have the columns of the loss, in the same order")


def _parts(loss: Loss, kind: type) -> list[Any]:
    """What the loss holds of this kind, at any depth."""
    nodes = jax.tree.leaves(loss, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
