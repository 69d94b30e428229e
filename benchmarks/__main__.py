"""Install the peers apart, race them against jaxcons at equal accuracy, and print the ratios."""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.ours import OURS, on_device
from benchmarks.peers import peers_for
from benchmarks.rows import rows
from benchmarks.task import Task

ROOT = Path(__file__).parent.parent
# These pin OpenBLAS to a slow kernel, and a compile cache would hide the first call's cost.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in UNSET}
_HEADER = [
    "problem",
    "ratio",
    "device",
    "jit",
    "from NumPy",
    "first call",
    "fastest peer",
    "others",
    "notes",
]
_PATIENCE = 15.0  # Seconds for a peer's fit of a lengthy task, or twice ours if that is more.


def install_peers(folder: Path) -> Path:
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not python.exists():  # adelie pins a NumPy that has no build for a later Python.
        subprocess.run(["python3.12", "-m", "venv", folder], check=True)
    requirements = ROOT / "benchmarks" / "requirements.txt"
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "-r", requirements], check=True, stdout=sys.stderr
    )
    return python


def optimum_of(task: Task, params: np.ndarray) -> np.ndarray:
    """A lower bound on the optimum, which the judge confirms to be tight at a reference fit.

    Without a dual norm it is the reference fit's own objective, and `race` stops if that is beaten.
    """
    if task.penalty.dual is None:
        return task.objective(params)
    optimum = task.lower_bound(params)
    if not task.suboptimality(params, optimum) <= task.reference_accuracy:
        raise SystemExit("the reference fit is not accurate enough to judge by")
    return optimum


@contextmanager
def racetrack(task: Task, reference: np.ndarray) -> Iterator[Callable[..., dict]]:
    """A function that times one contender on the task, in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        # NumPy 1.26, which the peers have, can read NumPy 2's arrays in protocol 4.
        job = task, optimum_of(task, reference)
        Path(folder, "task.pickle").write_bytes(pickle.dumps(job, protocol=4))

        def run(python: Path | str, contender: str, limit: float = np.inf, tol: float = 1) -> dict:
            command = [python, "-m", "benchmarks.race", folder, contender, str(limit), str(tol)]
            quiet = subprocess.DEVNULL  # SPAMS prints at every fit.
            subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, check=True, stdout=quiet)
            return json.loads(Path(folder, "answer.json").read_text())

        yield run


def run_row(task: Task, peers_python: Path) -> list[str]:
    reference = on_device(task)(task.reference_tol)
    notes = task.notes(reference)
    with racetrack(task, reference) as run:
        device, *others = OURS
        ours = [run(sys.executable, device)]
        # The other interfaces run the same solver, so they need not climb the same ladder.
        loosest = ours[0]["tol"] if task.lengthy else 1
        ours += [run(sys.executable, interface, tol=loosest) for interface in others]
        ours.append(run(sys.executable, "first", tol=ours[0]["tol"]))
        patience = max(_PATIENCE, 2 * ours[0]["seconds"]) if task.lengthy else np.inf
        peers, best, fastest = {}, np.inf, ""
        for name in peers_for(task):
            answer = peers[name] = run(peers_python, name, min(2 * best, patience))
            if answer["accurate"] and answer["seconds"] < best:
                best, fastest = answer["seconds"], name
    shown = {name: f"{name} {milliseconds(answer)}" for name, answer in peers.items()}
    ratio = f"{best / ours[0]['seconds']:.1f}x" if fastest and ours[0]["accurate"] else "none"
    if task.reports_memory and ours[0]["bytes"]:
        peaks = ", ".join(f"{answer['bytes'] / 1e9:.2f}" for answer in ours)
        notes.append(f"peak memory of jaxcons's four processes: {peaks} GB")
    rivals = shown.pop(fastest, "none"), ", ".join(shown.values())
    return [ratio, *map(milliseconds, ours), *rivals, "; ".join(notes)]


def milliseconds(answer: dict) -> str:
    if answer["seconds"] == np.inf:
        return "fails"
    value = np.format_float_positional(1e3 * answer["seconds"], 3, fractional=False, trim="-")
    return value if answer["accurate"] else f">{value}"


def print_tables(tables: Iterator[tuple[str, dict[str, Callable]]], wanted: list[str]) -> None:
    """Run and print the rows whose names, with their table's first word, hold a wanted text."""
    for header, table in tables:
        print(f"\n| {header} |\n" + "| --- " * (header.count("|") + 1) + "|")
        for name, row in table.items():
            if any(part in f"{header.split()[0]} {name}" for part in wanted):
                print("|", " | ".join([name, *row()]), "|", flush=True)


def parse_options(module: str, description: str | None) -> argparse.Namespace:
    """The options that every benchmark takes."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder of .npz files with X, y or both, for the rows on real data",
    )
    parser.add_argument(
        "--rows", nargs="+", default=[""], help="run the rows whose names hold any of these"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the synthetic data")
    parser.add_argument(
        "--peers", type=Path, default=ROOT / ".venv-peers", help="where to install them"
    )
    options = parser.parse_args()
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    return options


def main() -> None:
    options = parse_options("benchmarks", __doc__)
    chosen = [
        row
        for row in rows(options.seed, options.data)
        if any(part in row[0] for part in options.rows)
    ]
    if not chosen:
        raise SystemExit(f"no row's name holds any of {options.rows}")

    peers_python = install_peers(options.peers.absolute())
    print(f"JAX {version('jax')}; milliseconds; ratio = fastest peer / jaxcons on the device\n")
    print("|", " | ".join(_HEADER), "|\n" + "| --- " * len(_HEADER) + "|")
    for name, make in chosen:
        print("|", " | ".join([name, *run_row(make(), peers_python)]), "|", flush=True)


if __name__ == "__main__":
    main()
