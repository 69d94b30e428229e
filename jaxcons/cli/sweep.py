"""Fit simulated data over n and alpha, and check the results against the theory."""

import argparse
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxcons as jc
from jaxcons.bases import BASES
from jaxcons.cli import output
from jaxcons.cli.options import add, add_shared, count, shared
from jaxcons.experiments import LOSSES, REGULARIZERS, Experiment
from jaxcons.experiments.experiment import settings_of
from jaxcons.experiments.models import FAMILIES
from jaxcons.experiments.penalties import FUNCTIONS
from jaxcons.margins import MARGINS
from jaxcons.populations.designs import DESIGNS
from jaxcons.populations.errors import NOISES

_RESULT, _SUMMARY, _CURVES = _FILES = "result.npz", "summary.csv", "curves.png"
_READERS: dict[str, Any] = {
    ".npy": np.load,
    ".csv": partial(np.loadtxt, delimiter=",", ndmin=2, encoding="utf-8-sig"),
}

# The settings of an `Experiment`: what each means, and its type or its choices.
_OF_LOSS: dict[str, tuple[str, Any]] = {
    "p": ("features, nodes, predictors, or rows of the matrix", count),
    "q": ("tasks, classes, basis functions, clusters or columns; makes a vector a matrix", count),
    "sparsity": ("nonzero true coefficients, rows, edges or clusters, or the rank", int),
    "signal": ("the size of the nonzero true coefficients", float),
    "family": ("of the observations", FAMILIES),
    "design": (f"{', '.join(DESIGNS)}, or a .npy or .csv file with a row per sample", str),
    "noise": ("the law of a Gaussian model's errors", NOISES),
    "sigma": ("the errors' standard deviation", float),
    "basis": ("of the functions", BASES),
    "margin": ("the cost of a margin", MARGINS),
}
_OF_REGULARIZER: dict[str, tuple[str, Any]] = {
    "group_size": ("(default: 4 for a vector; for a matrix 1 row, or 2 if they overlap)", count),
    "group_by": ("how a matrix is grouped", ["rows", "columns"]),
    "k": ("the size of the supports", count),
    "ratio": ("the weight of the shared part", float),
    "l2": ("the weight of the ridge term", float),
    "weight": ("the weight of the term beside l1", float),
    "power": ("the q of lq", float),
}
_OF_FUNCTION: dict[str, tuple[str, Any]] = {"gamma": ("the parameter of --function", float)}


def add_options(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `jaxcons sweep`."""
    group = parser.add_argument_group("the population")
    add(group, "--loss", "gaussian", "one of %(choices)s", choices=LOSSES, metavar="LOSS")
    _add_settings(group, _OF_LOSS, {name: model.build for name, model in LOSSES.items()})
    for size in "pq":
        text = f"{size} is as given at the least n, and grows like n to this power"
        add(group, f"--{size}-growth", 0.0, text, type=float, metavar="POWER")

    group = parser.add_argument_group("the regularizer")
    text = f"one of %(choices)s {_per_loss('regularizer')}"
    add(group, "--regularizer", None, text, choices=REGULARIZERS, metavar="NAME")
    _add_settings(group, _OF_REGULARIZER, {name: each.build for name, each in REGULARIZERS.items()})
    add(group, "--function", None, "penalize this function of the norm", choices=FUNCTIONS)
    _add_settings(group, _OF_FUNCTION, FUNCTIONS)

    group = parser.add_argument_group("the trials")
    add(
        group, "--n", None, "sample sizes (default: some that suit the loss)", type=count, nargs="+"
    )
    add(group, "--trials", None, f"draws for each n {_per_loss('trials')}", type=count)
    either = group.add_mutually_exclusive_group()
    add(either, "--alpha", [1, 2, 4], "multiples of eps to use as lambda", type=float, nargs="+")
    add(either, "--lam", None, "fixed values of lambda instead", type=float, nargs="+")
    add(either, "--eps-only", None, "measure eps, and fit nothing", action="store_true")
    add(group, "--delta", 0.05, "probability with which the rate may fail", type=float)
    add(group, "--assumed-sigma", None, "test the sub-Gaussian rate for this sigma", type=float)
    text = "trials that get a certificate (default: all for least squares with n >= p, else 20)"
    add(group, "--certified", None, text, type=int, metavar="COUNT")
    add_shared(parser, rate="tightest")


def run(options: argparse.Namespace) -> bool:
    """Sweep, report and write the files. True if the check passes."""
    experiment, sigma = _experiment(options), options.assumed_sigma
    with output.claimed(options, _FILES) as folder:
        result = experiment.sweep(
            None if options.lam or options.eps_only else options.alpha,
            lams=options.lam,
            trials=options.trials or experiment.trials,
            delta=options.delta,
            noise=None if sigma is None else jc.noise.SubGaussian(sigma),
            rate=partial(jc.rate, method=options.rate),
            certified=options.certified,
            checkpoint=folder / _RESULT,
            **shared(options),
        )
    check = result.check()
    print(check)
    output.write_csv(folder / _SUMMARY, result.summary())
    output.write_figure(folder / _CURVES, result.plot())
    print(f"Wrote {_SUMMARY}, {_CURVES} and {_RESULT} to {folder}")
    return check.ok


def _experiment(options: argparse.Namespace) -> Experiment:
    names = [*_OF_LOSS, *_OF_REGULARIZER, *_OF_FUNCTION, "function", "p_growth", "q_growth"]
    settings = {name: value for name in names if (value := getattr(options, name)) is not None}
    if options.design is not None and (path := Path(options.design)).suffix.lower() in _READERS:
        settings["design"] = _read_design(path)
    return Experiment(options.loss, options.regularizer, options.n, **settings)


def _read_design(path: Path) -> np.ndarray:
    try:
        design = np.asarray(_READERS[path.suffix.lower()](path), float)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} must hold only numbers, with no header: {error}") from None
    if design.ndim != 2 or design.size == 0:
        raise ValueError(f"{path} must hold a matrix with a row per sample, not {design.shape}")
    return design


def _add_settings(
    group: Any, settings: Mapping[str, tuple[str, Any]], builders: Mapping[str, Any]
) -> None:
    defaults = {name: settings_of(builder) for name, builder in builders.items()}
    for setting, (text, kind) in settings.items():
        values = {name: own[setting] for name, own in defaults.items() if setting in own}
        parsed = {"type": kind} if callable(kind) else {"choices": kind}
        add(group, f"--{setting.replace('_', '-')}", None, f"{text} {_listed(values)}", **parsed)


def _per_loss(field: str) -> str:
    return _listed({name: getattr(model, field) for name, model in LOSSES.items()})


def _listed(defaults: Mapping[str, Any]) -> str:
    """Each default, with the names that have it unless those are many."""
    names = defaultdict(list)
    for name, value in defaults.items():
        if value is not None:
            names["sqrt(n)" if callable(value) else value].append(name)
    parts = [
        f"{value} for {', '.join(sharing)}" if i or len(sharing) < 6 else str(value)
        for i, (value, sharing) in enumerate(names.items())
    ]
    return f"(default: {'; '.join(parts)})" if parts else ""
