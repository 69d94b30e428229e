"""The file format of a sweep: a NumPy `.npz` archive with a version and no pickle."""

import glob
import os
import zipfile
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

FORMAT_VERSION = 3
_VERSION_KEY = "jaxcons_sweep_format"
DONE = "trials_done"  #: For each n.
CONFIGURATION = "configuration"  #: JSON, which is empty unless a sweep wrote the file as it ran.


@contextmanager
def replacing(path: str | os.PathLike[str], mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """A file that takes the place of `path` only once it is whole."""
    partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
    try:
        with partial.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        # It names the partial file or, on a full disk, none.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    """Write the whole file or, if interrupted, leave what was there."""
    entries: dict[str, Any] = {**_finished(fields), **fields, _VERSION_KEY: FORMAT_VERSION}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **entries)


def remove_leftovers(path: Path) -> None:
    """Delete what a process that was killed while `replacing` it left behind."""
    for partial in path.parent.glob(f"{glob.escape(path.name)}.[0-9]*.partial"):
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], names: list[str]) -> dict[str, Any]:
    """The named fields, with single values as Python scalars."""
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            version = int(archive[_VERSION_KEY])
            # NumPy reads only as far as a header says, and so may never reach the checksum.
            if broken := zipfile.ZipFile(file).testzip():
                raise ValueError(f"{broken} fails its checksum")
            saved = _upgraded(archive, version)
            arrays = {name: np.asarray(saved[name]) for name in names if version <= FORMAT_VERSION}
        except MemoryError:
            raise
        except Exception as error:  # zipfile, its codecs and NumPy raise a dozen kinds.
            raise ValueError(f"{path} is damaged or is not a jaxcons sweep: {error}") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, past the {FORMAT_VERSION} known here; upgrade jaxcons"
        )
    return {name: array if array.ndim else array.item() for name, array in arrays.items()}


def _finished(fields: Mapping[str, Any]) -> dict[str, Any]:
    sizes, trials = fields["deviations"].shape
    return {DONE: np.full(sizes, trials), CONFIGURATION: "{}"}


def _upgraded(archive: Any, version: int) -> Mapping[str, Any]:
    added: dict[str, Any] = {}
    if version < 2:  # It held only losses whose deviation is exact.
        added["deviations_exact"] = np.ones(archive["ns"].shape, bool)
    if version < 3:  # It held only finished sweeps, with no certificates.
        none = np.full(archive["deviations"].shape, np.nan, np.float32)
        added |= {"certified_signs_recovered": none, **_finished(archive)}
    return ChainMap(added, archive)
