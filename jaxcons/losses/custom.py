"""Any differentiable function as a loss."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcons.arrays import is_traced
from jaxcons.inputs import as_numeric, float_dtype
from jaxcons.losses.base import Loss
from jaxcons.pytree import as_pytree, fingerprint, static
from jaxcons.requirements import enforce, finite


class Custom(Loss):
    """`L_n(θ) = fn(θ, *data)`. Its conjugate is unknown, so a fit is stationary, with no gap.

    Args:
        fn: a differentiable JAX function that gives one number: NaN or infinity outside its
            domain. The same function never compiles twice for data of the same shapes.
        init: where fits start, inside the domain. It sets the shape and the dtype of θ.
        data: a tuple of further arguments, each an array or a pytree of arrays.
        convex: whether `fn` is known to be convex, which `check_loss` then tests.

    >>> def cauchy(theta, y):
    ...     return jnp.mean(jnp.log1p((y - theta) ** 2))
    >>> print(f"{losses.Custom(cauchy, 0.0, data=(jnp.array([0.0, 2.0]),))(1.0):.4f}")
    0.6931
    """

    fn: Callable[..., Array]
    init: Array
    data: tuple[Any, ...]
    known_convex: bool = static()
    version: str = static(default="")  #: The `fingerprint` of `fn`.

    def __init__(
        self, fn: Callable[..., Array], init: Any, data: Any = (), *, convex: bool = False
    ) -> None:
        init = as_numeric(init, "init")
        if init.size == 0:
            raise ValueError(f"init must not be empty, but has shape {init.shape}")
        enforce(finite("init", init))
        data = tuple(data) if isinstance(data, tuple | list) else (data,)
        data = jax.tree_util.tree_map_with_path(_as_leaf, data)
        init = jnp.array(init, float_dtype(init, *jax.tree.leaves(data)))
        self._assign(fn=as_pytree(fn, "fn"), init=init, data=data, known_convex=bool(convex))
        self._assign(version=fingerprint(Custom.__call__, self, init))
        value, gradient = _value_and_gradient(self)
        if is_traced(value):
            self._assign(fn=_closed(self.fn, init, data))
        else:
            self._check_start(value, gradient)

    def __call__(self, params: Any, intercept: Any = None) -> Array:
        params = self.as_params(params)
        value = self.fn(params, *self.data)
        if not isinstance(value, Array | float) or jnp.shape(value):
            found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
            raise ValueError(f"fn must return one number, such as a mean, not {found}")
        if not jnp.issubdtype(jnp.result_type(value), jnp.floating):
            raise ValueError(f"fn must return a real number, not {jnp.result_type(value)}")
        return jnp.asarray(value, params.dtype)

    def start(self) -> Array:
        return self.init

    @property
    def convex(self) -> bool:
        return self.known_convex

    def _check_start(self, value: Any, gradient: Any) -> None:
        if np.isfinite(value) and np.isfinite(gradient).all():
            return
        what = "the gradient of the loss" if np.isfinite(value) else "the loss"
        try:
            for path, leaf in jax.tree.leaves_with_path(self.data):
                if jnp.issubdtype(leaf.dtype, jnp.floating):
                    enforce(finite(_name(path), leaf))
        except ValueError as error:
            raise ValueError(f"{what} is not finite at init; perhaps {error}") from None
        inside = "at init (pass an init inside the domain)"
        enforce(finite(f"the loss {inside}", value), finite("the gradient at init", gradient))


@jax.jit
def _value_and_gradient(loss: Custom) -> tuple[Array, Array]:
    return jax.value_and_grad(loss)(loss.init)


def _closed(fn: Callable[..., Array], init: Array, data: tuple[Any, ...]) -> Callable[..., Array]:
    """`fn` with the traced values that it closes over as leaves, where derivatives find them."""
    call, found = jax.closure_convert(lambda fn, params, data: fn(params, *data), fn, init, data)
    if not found:
        return fn
    return jax.tree_util.Partial(
        lambda fn, found, params, *data: call(fn, params, data, *found), fn, found
    )


def _as_leaf(path: Any, leaf: Any) -> Array:
    return leaf if isinstance(leaf, jax.Array) else jnp.array(as_numeric(leaf, _name(path)))


def _name(path: Any) -> str:
    return f"data{jax.tree_util.keystr(path)}"
