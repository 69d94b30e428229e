"""What a loss or a noise model may know of the scale c, without importing the regularizers."""

from typing import ClassVar, Literal, NamedTuple, Protocol

from jax import Array


class Blocks(NamedTuple):
    """Blocks of one size, which say that `dual(w) ≤ max_G ‖w_G‖₂ / weight_G`.

    The last two fields say that something smaller than `‖w_G‖₂` will do.
    """

    indices: Array  #: `(blocks, size)`.
    weights: Array  #: `(blocks,)`.
    #: `"l1"` is `‖w_G‖₁ / √size`, and `"spectral"` the largest singular value of the whole of w.
    form: Literal["l2", "l1", "spectral"] = "l2"
    largest: int | None = None  #: Only so many of the largest entries of the whole of w count.


class Scale(Protocol):
    """The paper's c. `regularizers.Norm` documents each method."""

    posterior: ClassVar[str | None]

    def __call__(self, params: Array) -> Array: ...
    def dual(self, w: Array) -> Array: ...
    def l1_factor(self, params: Array) -> Array: ...
    def blocks(self, params: Array) -> list[Blocks] | None: ...
