import errno
import os
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcons as jc
from jaxcons.cli import main
from jaxcons.sweeps.tally import Tally

SMALL = ["sweep", "--p", "8", "--n", "1e2", "--trials", "200", "--quiet", "--out", "out"]
QUICK = shlex.split("sweep --loss pac-bayes --regularizer l1 --n 100 400 --eps-only --quiet")


def contents(folder="."):
    return {path: path.is_dir() or path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture(autouse=True)
def _blank_figures(monkeypatch, request):
    # Laying a figure out takes longer than the quick sweeps do.
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


def stop_after_one_chunk(monkeypatch, error):
    add = Tally.add

    def stopping(*arguments):
        add(*arguments)
        monkeypatch.setattr(Tally, "add", add)
        raise error

    monkeypatch.setattr(Tally, "add", stopping)


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_failed_check_exits_1_and_a_result_is_replaced_only_on_request(capsys):
    assert main([*SMALL, "--assumed-sigma", "0.5"]) == 1
    assert "FAIL" in capsys.readouterr().out
    saved = Path("out/result.npz").read_bytes()
    assert main(SMALL) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Path("out/result.npz").read_bytes() == saved
    assert main([*SMALL, "--overwrite"]) == 0


@pytest.mark.slow
def test_another_loss_and_regularizer():
    assert main([*SMALL, "--loss", "logistic", "--regularizer", "group", "--rate", "paper"]) == 0
    assert_allclose(jc.load("out/result.npz").eps_theory, 0.33966, rtol=1e-4)


@pytest.mark.slow
def test_fixed_lambdas_on_a_design_from_a_file():
    X = np.random.default_rng(0).standard_normal((100, 8))
    np.savetxt("X.csv", X, delimiter=",", encoding="utf-8-sig")  # As Excel writes it.
    np.save("X.npy", 2 * X)
    arguments = ["sweep", "--trials", "200", "--lam", "0.1", "0.2", "0.4", "--certified", "7"]
    assert main([*arguments, "--design", "X.csv"]) == main([*arguments, "--design", "X.npy"]) == 0
    once, twice = jc.load("sweep-1/result.npz"), jc.load("sweep-2/result.npz")
    assert_allclose(once.lams, [[0.1, 0.2, 0.4]])
    assert_allclose(twice.deviations, 2 * once.deviations)
    assert np.isfinite(once.certified_signs_recovered).sum() == 7


@pytest.mark.parametrize("place", [[], ["--out", "a b", "--overwrite"]])
@pytest.mark.slow
def test_after_ctrl_c_the_printed_command_finishes_the_run(place, monkeypatch, capsys):
    assert main([*QUICK, "--out", "whole"]) == 0
    if place:
        assert main([*QUICK, *place, "--seed", "1"]) == 0
    stop_after_one_chunk(monkeypatch, KeyboardInterrupt)
    assert main([*QUICK, *place]) == 130
    again = shlex.split(capsys.readouterr().err.splitlines()[-1])[1:]
    folder, before = Path(again[again.index("--out") + 1]), contents()
    with pytest.raises(ValueError, match="unfinished"):
        jc.load(folder / "result.npz")

    assert main([*QUICK, "--out", str(folder)]) == 2
    assert "--resume to go on" in capsys.readouterr().err
    assert main([*again, "--seed", "2"]) == 2
    assert "--seed was 0, and is now 2" in capsys.readouterr().err
    assert contents() == before

    assert main([*again, "--all-devices", "--memory-limit", "0.5"]) == 0
    resumed, whole = jc.load(folder / "result.npz"), jc.load("whole/result.npz")
    assert_array_equal(resumed.deviations, whole.deviations)
    assert {path.name for path in contents(folder)} == {path.name for path in contents("whole")}


@pytest.mark.slow
def test_a_failed_overwrite_loses_nothing(monkeypatch):
    arguments = [*QUICK, "--out", "out", "--overwrite"]
    assert main(arguments) == 0
    before = contents()
    assert main([*arguments, "--loss", "pca", "--p", "3"]) == 2  # It has fewer than n entries.
    assert contents() == before

    stop_after_one_chunk(monkeypatch, OSError("the disk is full"))
    assert main([*arguments, "--seed", "1"]) == 2
    (kept,) = Path("out").glob("replaced-by-sweep-*/result.npz")
    assert kept.read_bytes() == before[Path("out/result.npz")]
    assert main([*QUICK, "--out", "out", "--seed", "1", "--resume"]) == 0


@pytest.mark.slow
def test_a_write_that_the_system_refuses_loses_nothing(monkeypatch):
    pytest.importorskip("resource")
    arguments = [*QUICK, "--trials", "200", "--out", "out", "--resume"]
    code = """import resource, sys, matplotlib.pyplot
from jaxcons.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
sys.exit(main(sys.argv[1:]))"""

    def resume_with_no_room(name):
        before, environment = (
            contents(),
            os.environ | {"PYTHONPATH": str(Path(jc.__file__).parents[1])},
        )
        command = [sys.executable, "-B", "-c", code, *arguments]
        run = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert run.returncode == 2
        assert f"{os.strerror(errno.EFBIG)}: 'out/{name}'" in run.stderr
        assert contents() == before

    assert main([*QUICK, "--trials", "200", "--out", "whole"]) == 0
    stop_after_one_chunk(monkeypatch, KeyboardInterrupt)
    assert main(arguments) == 130
    resume_with_no_room("result.npz")
    assert main(arguments) == 0
    assert_array_equal(jc.load("out/result.npz").deviations, jc.load("whole/result.npz").deviations)
    resume_with_no_room("summary.csv")


@pytest.mark.slow
def test_a_damaged_list_of_options_leaves_the_checkpoint_to_refuse_a_change(capsys):
    arguments = [*QUICK, "--out", "out", "--resume"]
    assert main(arguments) == 0
    Path("out/sweep.json").write_text("{")
    assert main([*arguments, "--seed", "1"]) == 2
    assert "different seed" in capsys.readouterr().err
    assert main(arguments) == 0


@pytest.mark.slow
def test_the_table_writes_its_files_and_resumes(monkeypatch, capsys):
    arguments = ["table", "--rows", "vii", "--quiet"]
    assert main([*arguments, "--trials", "2"]) == 1
    assert "INCONCLUSIVE" in capsys.readouterr().out
    stop_after_one_chunk(monkeypatch, KeyboardInterrupt)
    assert main(arguments) == 130
    assert main([*arguments, "--out", "table-2", "--resume"]) == 0
    (cell,) = pd.read_csv("table-2/table.csv").itertuples()
    result = jc.load("table-2/table-cells/vii_kl.npz")
    assert_allclose(result.eps_theory**2, np.log(40 * result.ns**0.5) / (2 * result.ns))
    assert_allclose(cell.looseness, result.eps_theory[-1] / result.eps_empirical[-1])
    assert Path("table-2/table.png").exists()


@pytest.mark.slow
def test_the_table_draws_its_cells_and_appendix_b(capsys):
    assert main(["table", "--rows", "ii", "appendix-b", "--columns", "l1", "--trials", "50"]) == 0
    assert "In all: 2 PASS" in capsys.readouterr().out
    for name in ("table.png", "appendix-b.png"):
        assert matplotlib.image.imread(f"table-1/{name}").std() > 0.05


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sweep --p 8 --sparsity 9", "sparsity must lie between 0 and p"),
        ("sweep --delta 2", "delta"),
        ("sweep --sigma -1", "sigma"),
        ("sweep --loss poisson --sigma 2", "sigma must be left out"),
        ("sweep --loss poisson --noise bounded", "noise must be left out"),
        ("sweep --regularizer trace", "These do: l1, "),
        ("sweep --loss ising --design gaussian", "design does not apply"),
        ("sweep --design normal", "design must be one of"),
        ("sweep --design missing.csv", "missing.csv"),
        ("sweep --design header.csv", "header.csv must hold only numbers"),
        ("sweep --design vector.npy", "must hold a matrix"),
        ("sweep --memory-limit 1e-6", "memory_limit"),
        ("sweep --resume", "--resume needs --out"),
        ("sweep --p 8 --n 100 1000 --p-growth 400", "p_growth is 400"),
        ("table --rows vii --columns l1", "no cell applies"),
    ],
)
def test_bad_options_exit_2_with_the_cause_and_leave_no_file(arguments, cause, capsys):
    Path("header.csv").write_text("a,b\n1,2\n")
    np.save("vector.npy", np.ones(3))
    before = contents()
    assert main(arguments.split()) == 2
    assert cause in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(("command", "text"), [("sweep", "0.4 for graphical"), ("table", "iii-fv")])
def test_help_lists_the_choices_and_defaults(command, text, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert text in capsys.readouterr().out
