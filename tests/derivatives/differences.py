"""Compare a fit's derivatives with central differences, all from one compiled program."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxcons import regularizers as reg


def direction(inputs, rng):
    """A relative change of every entry, so that zeros, signs and missing values stay."""
    return jax.tree.map(
        lambda x: np.nan_to_num(x * rng.uniform(-1, 1, np.shape(x)), posinf=0, neginf=0), inputs
    )


def continuous(regularizer):
    """A regularizer's continuous fields, and the function that rebuilds it from them."""

    def fixed(node):
        return isinstance(node, reg.Box) and node.signs_only

    leaves, structure = jax.tree.flatten(regularizer, is_leaf=fixed)
    fields = {
        place: np.asarray(leaf)
        for place, leaf in enumerate(leaves)
        if not fixed(leaf) and np.asarray(leaf).dtype.kind == "f"
    }

    def rebuild(fields):
        rebuilt = structure.unflatten(fields.get(*item) for item in enumerate(leaves))
        return jax.tree.map(_normalized, rebuilt, is_leaf=lambda node: isinstance(node, reg.KL))

    return fields, rebuild


def _normalized(node):
    return reg.KL(node.prior / node.prior.sum()) if isinstance(node, reg.KL) else node


def check(fit, inputs, second_order=True):
    """Compare along a random direction in all the inputs of `fit`, which gives a `Solution`.

    Each field is projected on a fixed vector and differentiated in reverse mode. The second
    derivative is the forward derivative of that.
    """
    change = direction(inputs, np.random.default_rng(0))

    def projections(t):
        solution = fit(*jax.tree.map(lambda x, d: x + t * d, inputs, change))
        fields = solution.params, solution.intercept, solution.objective, solution.lam
        sums = [x.ravel() @ np.cos(np.arange(x.size) ** 2.0) for x in fields]
        return jnp.stack(sums), solution.converged

    def first(t):
        values, pull_back, converged = jax.vjp(projections, t, has_aux=True)
        return [values, jax.lax.map(lambda row: pull_back(row)[0], jnp.eye(4))], converged

    def second(t):
        orders, slopes, converged = jax.jvp(first, (t,), (1.0,), has_aux=True)
        return [*orders, slopes[1]], converged

    program = jax.jit(second if second_order else first)

    def errors(step):
        runs = [jax.device_get(program(k * step)) for k in range(-2, 3)]
        orders, converged = zip(*runs, strict=True)
        assert np.all(converged)
        far_before, before, here, after, far_after = np.array(orders)
        differences = (8 * (after - before) - (far_after - far_before))[:-1] / (12 * step)
        # Each field is held to its own size, unless that is lost in the rounding of the others.
        sizes = np.abs(differences) + 0.1 * np.abs(differences[0]).max()
        return np.max(np.abs(here[1:] - differences) / sizes, axis=1)

    # A short step magnifies the solver's error, and a long one may cross a kink.
    least = np.minimum(errors(1e-4), errors(1e-3))
    assert (least <= 2e-5).all(), f"the errors, by order, are {least}"
