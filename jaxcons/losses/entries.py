"""The observed entries of a matrix, and the row and column offsets that fit them best."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcons.arrays import Numeric, inner, is_traced, machine_eps, ratio, root, varying_like
from jaxcons.conjugate_gradient import conjugate_gradient
from jaxcons.minres import minres
from jaxcons.pytree import Node, static

_SPARSE_SHARE = 0.25
_MAX_NEWTON_STEPS, _MAX_CG_STEPS = 100, 2000
# XLA does not vectorize a loop that is fused across a change of shape.
_unfused = lax.optimization_barrier


class Entries(Node):
    """Some entries of a matrix, laid out as a vector. Those of weight 0 may be among them."""

    places: Array | None  #: Flat indices, ascending; None for every entry.
    shape: tuple[int, int] = static()

    @classmethod
    def covering(cls, observed: Numeric) -> Self:
        """The observed entries if they are few and known, and otherwise all."""
        shape = (observed.shape[0], observed.shape[1])
        if is_traced(observed) or observed.mean() > _SPARSE_SHARE:
            return cls(None, shape)
        # A round number of entries lets similar masks share a compiled program.
        chosen = np.array(observed).ravel()
        unit = 2 ** max(int(chosen.sum()).bit_length() - 3, 0)
        chosen[np.flatnonzero(~chosen)[: -chosen.sum() % unit]] = True
        return cls(jnp.asarray(np.flatnonzero(chosen)), shape)

    def take(self, matrix: Numeric) -> Numeric:
        """The entries of a matrix."""
        if self.places is None:
            return matrix.ravel() if isinstance(matrix, np.ndarray) else _unfused(matrix.ravel())
        if isinstance(matrix, np.ndarray) and not is_traced(self):
            return matrix.ravel()[np.asarray(self.places)]
        return jnp.ravel(matrix).at[self.places].get(mode="promise_in_bounds")

    def put(self, values: Array, elsewhere: Array | float = 0.0) -> Array:
        """The matrix with these entries."""
        if self.places is None:
            return _unfused(values).reshape(self.shape)
        matrix = jnp.full(self.shape[0] * self.shape[1], elsewhere, values.dtype)
        return matrix.at[self.places].set(values, mode="promise_in_bounds").reshape(self.shape)

    def lines(self) -> tuple[Array, Array]:
        """Each entry's row and column."""
        count = self.shape[0] * self.shape[1]
        return jnp.divmod(jnp.arange(count) if self.places is None else self.places, self.shape[1])


class Offsets(Node):
    """`bᵢ + b_{rows + j}` at entry (i, j). The vector b has an entry per row, then per column."""

    lines: tuple[Array, ...]  #: For each kind of offset that is fitted, each entry's place in b.
    shape: tuple[int, int] = static()

    @classmethod
    def of(cls, entries: Entries, by_row: bool, by_column: bool) -> Self:
        rows, columns = (line.astype(jnp.int32) for line in entries.lines())
        return cls((rows,) * by_row + (entries.shape[0] + columns,) * by_column, entries.shape)

    def spread(self, offsets: Array) -> Array:
        """Their sum at each entry."""
        return jnp.asarray(
            sum(offsets.at[line].get(mode="promise_in_bounds") for line in self.lines)
        )

    def totals(self, values: Array) -> Array:
        """The transpose of `spread`."""
        size = sum(self.shape)
        return jnp.asarray(
            sum(
                jax.ops.segment_sum(values, line, size, mode="promise_in_bounds")
                for line in self.lines
            )
        )

    def regress(self, weights: Array, weighted: Array, accuracy: float = 0.0) -> Array:
        """The b that minimizes `Σ weights (t − spread(b))²`, given `weighted = weights · t`."""
        counts, sizes = self.totals(weights), self.totals(jnp.abs(weighted))
        # The system is singular, so solving past its rounding would diverge. Lines share theirs.
        rounding = 4 * machine_eps(weights) * (sizes + counts * ratio(sizes.sum(), counts.sum()))
        return conjugate_gradient(
            lambda offsets: self.totals(weights * self.spread(offsets)),
            self.totals(weighted),
            ratio(jnp.ones_like(counts), counts),
            accuracy,
            rounding,
            min(2 * len(counts), _MAX_CG_STEPS),
        )[0]

    def respond(self, weights: Array, pull: Array) -> Array:
        """The b with `totals(weights · spread(b))` nearest to `pull`, which may be any vector."""
        unit = ratio(jnp.ones_like(pull), root(self.totals(weights)))
        scaled = minres(lambda b: unit * self.totals(weights * self.spread(unit * b)), unit * pull)
        return unit * scaled[0]

    def minimize(
        self, derivatives: Callable[[Array], tuple[Array, Array]], level: Array, concordance: float
    ) -> Array:
        """The b that minimizes a sum of costs, given their weighted slopes and curvatures.

        Newton's method starts from offsets that add up to `level` at every entry.
        """

        def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            slope, curvature = derivatives(self.spread(state[0]))
            step = self.regress(curvature, -slope)
            # If |A‴| ≤ k A″, a step that is shortened like this is sure to descend.
            reach = concordance * jnp.abs(self.spread(step)).max(where=curvature > 0, initial=0)
            return state[0] + step * ratio(jnp.log1p(reach), reach, 1), reach, state[2] + 1

        def unfinished(state: tuple[Array, Array, Array]) -> Array:
            _, reach, steps = state
            # A long line's sum drifts in float32, so that even a quadratic needs further steps.
            least = 3 if level.dtype == jnp.float32 else 1
            return ((reach**2 > machine_eps(level)) | (steps < least)) & (steps < _MAX_NEWTON_STEPS)

        fitted = self.totals(jnp.ones(len(self.lines[0]), level.dtype)) > 0
        start = fitted * level / len(self.lines), jnp.full_like(level, jnp.inf), jnp.array(0)
        return lax.while_loop(unfinished, advance, varying_like(start, level))[0]

    @jax.jit
    def pinned(self, may_fall: Array, may_rise: Array) -> Array:
        """All True, unless the offsets can move some entries, each only in a way that it may.

        An entry that may not fall is an arc from its row to its column, and one that may not rise
        an arc back. No such move exists if each connected part is strongly connected.
        """
        rows, columns = self.lines

        def least_ancestors(forward: Array, back: Array) -> Array:
            def spread(state: tuple[Array, Array]) -> tuple[Array, Array]:
                least = state[0]
                passed = least.at[columns].min(jnp.where(forward, least[rows], len(least)))
                passed = passed.at[rows].min(jnp.where(back, passed[columns], len(least)))
                return passed, jnp.any(passed != least)

            first = varying_like((jnp.arange(sum(self.shape)), jnp.array(True)), forward)
            least = lax.while_loop(lambda state: state[1], spread, first)[0]
            return least[rows] == least[columns]

        both_ways = least_ancestors(~may_fall, ~may_rise) & least_ancestors(~may_rise, ~may_fall)
        return both_ways | (may_fall & may_rise)

    def normalized(self, offsets: Array, weights: Array) -> Array:
        """The same fit, with a line that has no data at the mean of its kind.

        If both kinds are fitted, the rows' offsets have mean zero.
        """
        counts, is_row = self.totals(weights), jnp.arange(len(offsets)) < self.shape[0]
        rows, columns = (
            inner(counts * kind, offsets) / weights.sum() for kind in (is_row, ~is_row)
        )
        offsets = jnp.where(counts > 0, offsets, jnp.where(is_row, rows, columns))
        return offsets + (len(self.lines) - 1) * jnp.where(is_row, -rows, rows)
