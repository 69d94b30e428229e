"""The file format of a sweep: a NumPy `.npz` archive with a version and no pickle."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 2
_VERSION_KEY = "jaxcons_sweep_format"


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    """Write the whole file or, if interrupted, leave what was there."""
    partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
    entries: dict[str, Any] = {**fields, _VERSION_KEY: FORMAT_VERSION}
    try:
        with partial.open("wb") as file:
            np.savez_compressed(file, **entries)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], names: list[str]) -> dict[str, Any]:
    """The named fields, with single values as Python scalars."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            version = int(archive[_VERSION_KEY])
            saved = _upgraded(archive, version)
            arrays = {name: saved[name] for name in names if version <= FORMAT_VERSION}
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
        raise ValueError(f"{path} is damaged or is not a jaxcons sweep: {error}") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, past the {FORMAT_VERSION} known here; upgrade jaxcons"
        )
    return {name: array if array.ndim else array.item() for name, array in arrays.items()}


def _upgraded(archive: Mapping[str, np.ndarray], version: int) -> Mapping[str, np.ndarray]:
    if version == 1:  # It held only losses whose deviation is exact.
        return {**archive, "deviations_exact": np.ones(archive["ns"].shape, bool)}
    return archive
