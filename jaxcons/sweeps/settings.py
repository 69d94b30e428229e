"""The settings of a sweep, and the digests by which a checkpoint knows them again."""

import dataclasses
import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcons.noise import Noise
from jaxcons.populations import Population
from jaxcons.pytree import Node, Versioned
from jaxcons.regularizers import Regularizer
from jaxcons.requirements import expect


class Settings(NamedTuple):
    """The arguments of `sweep` that decide its result."""

    population: Population | Callable[[int], Population]
    regularizer: Regularizer | Callable[[int], Regularizer]
    ns: np.ndarray
    swept: str  #: `"alphas"` or `"lams"`.
    grid: np.ndarray
    trials: int
    certified: int | None
    delta: float
    seed: int
    noise: Noise | None
    rate: Callable[..., Any]
    solve_options: dict[str, Any]

    def at(self, n: int) -> tuple[Population, Regularizer]:
        """The population and the regularizer, either of which may be a function of n."""
        population, regularizer = (
            given(n) if callable(given) and not isinstance(given, Node | type) else given
            for given in (self.population, self.regularizer)
        )
        expect(population, Population, "population", "populations.GLM(theta_star)")
        expect(regularizer, Regularizer, "regularizer", "regularizers.L1()")
        return population, regularizer  # type: ignore[return-value]

    def digests(self) -> dict[str, str]:
        """One for each setting, which comes after those that would make it seem to change."""
        populations, regularizers = zip(*map(self.at, self.ns.tolist()), strict=True)
        named = {
            "precision": jax.dtypes.canonicalize_dtype(float).name,
            "list of ns": self.ns,
            f"list of {self.swept}": self.grid,
            "number of trials": self.trials,
            "number of certified trials": self.certified,
            "population": populations,
            "regularizer": regularizers,
            "noise model": self.noise,
            "setting of the solver": self.solve_options,
            **{name: getattr(self, name) for name in ("delta", "seed", "rate")},
        }
        return {name: digest(value) for name, value in named.items()}


def digest(value: Any) -> str:
    """A digest that is the same in any process. Of a function it knows only the name."""
    if isinstance(value, Versioned):
        return digest(value.function)
    if isinstance(value, partial):
        value = value.func, value.args, value.keywords
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, jax.Array | np.ndarray | np.number | int | float):
        # Hosts may differ in the last digits of what they work out.
        content = repr(np.shape(value)).encode() + np.asarray(value, np.float32).tobytes()
        content += repr(int(value)).encode() if isinstance(value, int) else b""
    elif isinstance(value, tuple | list):
        content = " ".join(map(digest, value)).encode()
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
        content = f"{type(value).__name__} {digest(parts)}".encode()
    else:
        plain = value is None or isinstance(value, str)
        content = str(value if plain else getattr(value, "__name__", type(value).__name__)).encode()
    return hashlib.sha256(content).hexdigest()[:16]
