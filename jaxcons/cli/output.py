"""The output folder, in which no result is replaced unasked."""

import argparse
import contextlib
import csv
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcons.cli.options import INCIDENTAL
from jaxcons.sweeps import storage

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextlib.contextmanager
def claimed(options: argparse.Namespace, names: Sequence[str]) -> Iterator[Path]:
    """The folder for a run that writes these names, the first of which is its checkpoint.

    It sets `options.out`, if that was not given.
    """
    if options.out is None:
        if options.resume:
            raise ValueError("--resume needs --out, the folder of the run to go on with")
        numbered = (Path(f"{options.command}-{i}") for i in itertools.count(1))
        options.out = next(path for path in numbered if not path.exists())
    folder, replaced = options.out, f"replaced-by-{options.command}-"
    record, paths = folder / f"{options.command}.json", [folder / name for name in names]
    chosen = {name: value for name, value in vars(options).items() if name not in INCIDENTAL}
    if options.resume and paths[0].exists():
        _refuse_changes(record, chosen)
        yield folder
    elif options.overwrite or not any(path.exists() for path in paths):
        with _undone_if_refused(folder, [*paths, record], replaced):
            record.write_text(json.dumps(chosen, indent=2) + "\n")
            yield folder
    else:
        raise ValueError(
            f"{next(filter(Path.exists, paths))} exists; choose another --out, or pass --overwrite "
            "to replace it" + " or --resume to go on with it" * paths[0].exists()
        )
    for aside in folder.glob(f"{replaced}*"):
        shutil.rmtree(aside)


@contextlib.contextmanager
def _undone_if_refused(folder: Path, paths: Sequence[Path], prefix: str) -> Iterator[None]:
    """Set the old files aside, and put them back if the run fails before its first trial."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    aside = Path(tempfile.mkdtemp(prefix=prefix, dir=folder))
    old = [path.rename(aside / path.name) for path in paths if path.exists()]
    if not old:
        aside.rmdir()
    try:
        yield
    except Exception:
        if not _has_trials(paths[0]):
            for path in filter(Path.exists, paths):
                (shutil.rmtree if path.is_dir() else os.remove)(path)
            for path in old:
                path.rename(folder / path.name)
            if old or is_new:
                (aside if old else folder).rmdir()
        raise


def _has_trials(checkpoint: Path) -> bool:
    files = checkpoint.glob("*.npz") if checkpoint.is_dir() else filter(Path.exists, [checkpoint])
    return any(storage.read(file, [storage.DONE])[storage.DONE].any() for file in files)


def _refuse_changes(record: Path, chosen: Mapping[str, Any]) -> None:
    try:
        saved = json.loads(record.read_text())
    except (FileNotFoundError, ValueError):
        return  # The checkpoint still refuses a change, but names no option.
    changes = [
        f"--{name.replace('_', '-')} was {_shown(saved.get(name))}, and is now {_shown(value)}"
        for name, value in chosen.items()
        if saved.get(name) != value
    ]
    if changes:
        raise ValueError(
            f"--resume needs the options that {record} lists, but {'; '.join(changes)}"
        )


def _shown(value: Any) -> str:
    return "left out" if value is None else str(value)


def write_csv(path: Path, columns: Mapping[str, Any]) -> None:
    """Write the columns under their names."""
    with storage.replacing(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def write_figure(path: Path, figure: "Figure", dpi: int = 300) -> None:
    """Write the figure as a PNG, and close it."""
    import matplotlib.pyplot as plt

    with storage.replacing(path) as file:
        figure.savefig(file, format="png", dpi=dpi)
    plt.close(figure)
