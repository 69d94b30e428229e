"""The base class that makes losses, regularizers and results into JAX pytrees."""

import annotationlib
import dataclasses
import hashlib
import inspect
import secrets
from collections.abc import Callable, Iterable
from typing import Any, Self, dataclass_transform

import jax
import numpy as np

from jaxcons.arrays import is_traced


def static(**options: Any) -> Any:
    """Declare a field that is part of the tree's structure: a new value recompiles."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Node:
    """Turns each subclass into a frozen dataclass and a pytree of its fields.

    JAX rebuilds trees from tracers and placeholders, so rebuilding skips `__init__`,
    which is then free to convert and validate.
    """

    def __init_subclass__(cls) -> None:
        # Only the names matter, and a field's type may not be defined yet.
        declared = annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
        # A field may have the name of an inherited method, which must not become its default.
        for name in declared.keys() - vars(cls).keys():
            if inspect.isfunction(getattr(cls, name, None)):
                setattr(cls, name, dataclasses.field())
        dataclasses.dataclass(frozen=True, eq=False, repr=False, init=bool(declared))(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        leaves = [field.name for field in fields if not field.metadata.get("static")]
        statics = [field.name for field in fields if field.metadata.get("static")]

        def flatten_with_keys(node: Node) -> tuple[list[Any], tuple[Any, ...]]:
            children, structure = flatten(node)
            return list(
                zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)
            ), structure

        def flatten(node: Node) -> tuple[list[Any], tuple[Any, ...]]:
            return [getattr(node, name) for name in leaves], tuple(
                getattr(node, name) for name in statics
            )

        def unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> Node:
            node = object.__new__(cls)
            vars(node).update(zip(leaves + statics, (*children, *structure), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def _assign(self, **fields: Any) -> None:
        """Set fields from inside a constructor."""
        vars(self).update(fields)

    def _replace(self, **fields: Any) -> Self:
        """Copy with some fields changed, without converting or validating them."""
        node = object.__new__(type(self))
        vars(node).update(vars(self), **fields)
        return node

    def _arguments(self) -> dict[str, Any]:
        """What the constructor needs to build this again; nothing if it kept too little."""
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return {name: vars(self)[name] for name in names} if vars(self).keys() >= {*names} else {}

    def _rebuilt(self, **changes: Any) -> Any:
        """Construct it again with some of the `_arguments` changed, converting and validating."""
        return type(self)(**self._arguments() | changes)

    def __sklearn_clone__(self) -> Self:
        return self  # It is frozen, so estimators can share it.

    def __repr__(self) -> str:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        shown = (
            f"{field.name}={_brief(value)}"
            for field in fields
            if (value := getattr(self, field.name)) is not None and value is not field.default
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def as_pytree(fn: Any, name: str) -> Callable[..., jax.Array]:
    """A function as a tree: a plain one is all structure, and another keeps its leaves."""
    if not callable(fn) or isinstance(fn, type):
        raise ValueError(f"{name} must be a function, not {fn!r:.60}")
    return jax.tree_util.Partial(fn) if jax.tree_util.all_leaves([fn]) else fn


def fingerprint(fn: Callable[..., Any], *args: Any) -> str:
    """A digest of what `fn(*args)` computes now, with the variables that it reads from outside.

    JAX knows a function by its identity, and would reuse a program that holds their old values.
    """
    program = jax.make_jaxpr(lambda *args: fn(*args))(*args)
    digest = hashlib.sha256(str(program).encode())
    for constant in program.consts:
        if not is_traced(constant):
            is_key = jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
    return digest.hexdigest()


@dataclasses.dataclass(frozen=True, repr=False)
class Versioned:
    """A function for a static field, which shares compiled programs only within one version."""

    function: Callable[..., Any]
    version: str = dataclasses.field(default_factory=secrets.token_hex)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)

    def __repr__(self) -> str:
        return repr(self.function)

    @classmethod
    def of_number(cls, function: Callable[[jax.Array], Any]) -> Self:
        """A function of one number, with its `fingerprint` as the version."""
        return cls(function, fingerprint(function, 1.0))


def leaves_by_name(node: Node) -> dict[str, Any]:
    """The fields that are neither static nor None."""
    fields = dataclasses.fields(node)  # type: ignore[arg-type]
    values = {f.name: getattr(node, f.name) for f in fields if not f.metadata.get("static")}
    return {name: value for name, value in values.items() if value is not None}


def differ(first: Node, second: Node) -> bool:
    """Whether two trees differ in structure, in shape, or in values that are not traced."""
    ours, theirs = jax.tree.leaves(first), jax.tree.leaves(second)
    return len({jax.tree.structure(first), jax.tree.structure(second)}) > 1 or any(
        np.shape(a) != np.shape(b) or not (a is b or is_traced((a, b)) or np.allclose(a, b, atol=0))
        for a, b in zip(ours, theirs, strict=True)
    )


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray | jax.Array):
        return f"{value.dtype}{list(value.shape)}" if value.ndim else str(value)
    return repr(value)
