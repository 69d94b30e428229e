import subprocess
import sys
from pathlib import Path

import matplotlib.image
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxcons as jc
from jaxcons.cli import main

SMALL = ["sweep", "--p", "8", "--n", "1e2", "--trials", "200", "--quiet", "--out", "out"]


def test_the_default_sweep_passes_and_writes_its_files():
    run = subprocess.run(
        [sys.executable, "-m", "jaxcons", "sweep"], capture_output=True, text=True, check=True
    )
    assert "PASS" in run.stdout
    assert "not tested" not in run.stdout
    assert "100%" in run.stderr
    summary, result = pd.read_csv("sweep-1/summary.csv"), jc.load("sweep-1/result.npz")
    assert len(summary) == 3 * len(result.ns)
    assert_allclose(summary.eps_empirical[::3], result.eps_empirical)
    assert_allclose(summary.lam, summary.alpha * summary.eps_theory)
    assert matplotlib.image.imread("sweep-1/curves.png").std() > 0.05


def test_a_failed_check_exits_1_and_a_result_is_replaced_only_on_request(capsys):
    assert main([*SMALL, "--assumed-sigma", "0.5"]) == 1
    assert "FAIL" in capsys.readouterr().out
    saved = Path("out/result.npz").read_bytes()
    assert main(SMALL) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Path("out/result.npz").read_bytes() == saved
    assert main([*SMALL, "--overwrite"]) == 0


def test_another_loss_and_regularizer():
    assert main([*SMALL, "--loss", "logistic", "--regularizer", "group", "--rate", "paper"]) == 0
    assert_allclose(jc.load("out/result.npz").eps_theory, 0.33966, rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--sparsity 9", "--sparsity"),
        ("--delta 2", "delta"),
        ("--sigma -1", "sigma"),
        ("--loss poisson --sigma 2", "sigma must be left out"),
    ],
)
def test_bad_options_exit_2_with_the_cause(arguments, cause, capsys):
    assert main([*SMALL, *arguments.split()]) == 2
    assert cause in capsys.readouterr().err
