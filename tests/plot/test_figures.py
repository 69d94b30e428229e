"""The figures show the numbers that they are given."""

import io

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import jaxcons as jc
from jaxcons import losses, noise, plot
from jaxcons import regularizers as reg
from jaxcons.plot.style import BLUE, GREY, RED, styled
from jaxcons.theory.report import Rows, most_telling

# Matplotlib warns of a layout that it could not make, and of a glyph that it lacks.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CHAIN = 2 * np.eye(4) - np.eye(4, k=1) - np.eye(4, k=-1)


@pytest.fixture(autouse=True)
def _drawn_and_closed():
    plt.close("all")
    yield
    for number in plt.get_fignums():
        plt.figure(number).savefig(io.BytesIO(), format="raw", dpi=30)
    plt.close("all")


@pytest.fixture(scope="module")
def loss():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((40, 3)), columns=["dose", "age", "$ a $"])
    return losses.GLM(X, 3 * X["dose"] + rng.standard_normal(40))


def texts(artists):
    return [artist.get_text() for artist in artists]


def curves(ax):
    return {line.get_label(): line.get_xydata().tolist() for line in ax.lines}


def bars(ax):
    """Each row's colour and ends."""
    return {
        int(ends[0, 1]): (to_hex(lines.get_color()[0]), *ends[:, 0])
        for lines in ax.collections
        for ends in lines.get_segments()
    }


def test_path_sorts_lams_and_has_room_for_zero():
    ax = plot.path([0.1, 1.0, 0.0], [[1, 0, -2], [0, 0, 0], [3, 0, -4]], list("abc"))
    assert curves(ax)["c"] == [[1, 0], [0.1, -2], [0, -4]]
    assert texts(ax.get_legend().texts) == ["a", "c"]
    assert ax.get_xlim()[0] > 1 > 0 > ax.get_xlim()[1]


def test_wide_path_names_the_largest_and_draws_the_rest():
    ax = plot.path([1.0, 0.5], np.outer([0, 1], np.arange(3000)))
    assert texts(ax.get_legend().texts) == [str(j) for j in range(2999, 2990, -1)]
    assert len(ax.collections[0].get_segments()) == 2990


def test_path_of_a_matrix_has_edges_or_rows():
    edges = curves(plot.path([1.0, 0.1], [np.eye(4), CHAIN], list("abcd")))
    assert edges["b – c"] == [[1, 0], [0.1, -1]]
    assert "a – c" not in edges
    assert curves(plot.path([1.0], [[[3, 4], [0, 1]]]))["0"] == [[1, 5]]


def test_infinite_intervals_run_to_the_edge():
    ax = plot.coefficients([1, 0, 0], [0.5, -np.inf, -np.inf], [np.inf, 2, -1])
    left, right = ax.get_xlim()
    assert -2 < left < -1 < 2 < right < 3
    assert bars(ax) == {0: (BLUE, 0.5, right), 1: (to_hex(GREY), left, 2), 2: (BLUE, left, -1)}
    assert sorted(line.get_marker() for line in ax.lines if not line.get_clip_on()) == list("<<>")


def test_intervals_in_very_different_units_all_show():
    assert plot.coefficients([0, 0], [1e-3, -500], [2e-3, 500]).get_xscale() == "symlog"


def test_thousands_of_intervals_are_all_drawn():
    ax = plot.coefficients(np.zeros(5000), -np.inf, np.inf)
    assert len(bars(ax)) == 5000
    assert len(ax.get_yticks()) < 15


def test_a_long_table_keeps_certified_signs_and_then_the_fits_nonzeros():
    fit, lower, upper = np.array([[0, -0.1, 5], [1, -9, 9], [0, 1, np.inf], [0, -1, 1]]).T
    assert most_telling(Rows(np.arange(4), fit, lower, upper), 3).names.tolist() == [2, 1, 0]


def test_graph_joins_the_named_nodes():
    order = [2, 0, 3, 1]
    ax = plot.graph(CHAIN[order][:, order], np.array(list("abcd"))[order], precision=True)
    nodes = {text.get_text(): np.array(text.get_position()) for text in ax.texts}

    def nearest(point):
        return min(nodes, key=lambda name: np.linalg.norm(nodes[name] - point))

    edges = ax.collections[0]
    joined = {frozenset(map(nearest, arc[[0, -1]])) for arc in edges.get_segments()}
    assert joined == set(map(frozenset, ["ab", "bc", "cd"]))
    assert set(map(to_hex, edges.get_color())) == {BLUE}
    assert "0.5" in ax.get_legend().get_title().get_text()


def test_graph_takes_an_inverse_that_rounding_left_asymmetric():
    assert plot.graph(CHAIN + 1e-17 * np.eye(4, k=-3)).get_title("left") == "Edges: 3"


def test_graph_keeps_the_strongest_edges():
    ax = plot.graph([[0, 1, -3], [1, 0, 2], [-3, 2, 0]], most=1)
    assert list(map(to_hex, ax.collections[0].get_color())) == [RED]
    assert ax.get_title("left") == "Edges: 3, the strongest 1 drawn"
    assert plot.graph([[1.0]]).get_title("left") == "Edges: 0"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.path([1, 2], [[1, 2]]), "one row for each"),
        (lambda: plot.coefficients([1, 2], names=["a"]), "names must have length 2"),
        (lambda: plot.graph([[1, 2], [3, 1]]), "symmetric"),
        (lambda: plot.graph([[0, 1], [1, 0]], precision=True), "must be positive"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_style_leaves_a_notebooks_figures_showing():
    with plt.rc_context():
        with styled():
            plt.rcParams["interactive"] = True
        assert plt.rcParams["interactive"]
        assert plt.rcParams["axes.spines.top"]


def test_a_failed_trial_does_not_hide_the_best_so_far():
    best = curves(plot.descent_curve(np.array([3, np.nan, 1])))["best so far"]
    assert best == [[1, 3], [2, 3], [3, 1]]


def test_given_axes_are_used():
    _, (a, b, c, d) = plt.subplots(4)
    assert plot.path([1.0, 0.1], [[0], [1]], ax=a) is a
    assert plot.coefficients([1.0], ax=b) is b
    assert plot.graph(CHAIN, ax=c) is c
    assert plot.convergence([0, 1, 2], [np.inf, 1, 0], label="run", ax=d) is d
    assert curves(d) == {"run": [[1, 1]]}
    assert len(plt.get_fignums()) == 1


@pytest.mark.slow
def test_fit_shows_its_certificate_by_column(loss):
    fit = jc.fit(loss, reg.L1(), noise=noise.Gaussian(1.0))
    ax, certificate = fit.plot(), fit.certificate
    assert texts(ax.get_yticklabels()) == ["dose", "age", r"\$ a \$"]
    assert bars(ax)[0] == (BLUE, certificate.lower[0], certificate.upper[0])
    ax = certificate.plot(most=1)
    assert texts(ax.get_yticklabels()) == ["dose"]
    assert ax.get_title("left") == "Simultaneous 95% intervals, proved (1 of 3)"

    graph = losses.GaussianGraphical(pd.DataFrame(np.eye(5, 4), columns=list("abcd")))
    ax = fit._replace(loss=graph, solution=fit.solution._replace(params=CHAIN)).plot()
    assert texts(ax.texts) == list("abcd")
    assert "partial correlation" in ax.get_legend().get_title().get_text()


def test_solution_draws_what_suits_its_shape(loss):
    one = jax.device_get(jc.solve(loss, reg.L1(), 0.5))
    assert curves(one.plot())["fit"][0] == [one.params[0], 0]
    assert one._replace(params=CHAIN).plot().get_title("left") == "Edges: 3"
    assert curves(one._replace(params=np.array([[3, 4]])).plot())["fit"] == [[5, 0]]
    batch = jax.tree.map(lambda x: np.stack([x, x]), one)
    assert "dose" in curves(batch._replace(lam=np.array([1, 2]), names=loss.names).plot())
    with pytest.raises(ValueError, match="not a batch"):
        batch.plot()


def test_convergence_ends_at_the_fit_and_compiles_nothing(loss, caplog):
    solution = jc.solve(loss, reg.L1(), 0.5)
    with jax.log_compiles():
        ax = solution.plot_convergence(loss, reg.L1(), label="lasso")
    assert "_compiled" not in caplog.text
    first, *_, last = curves(ax)["lasso"]
    assert last == [solution.steps, solution.gap]
    assert first[0] == 0
    assert first[1] >= loss(np.zeros(3)) - solution.objective


def test_reprs_are_short_and_survive_placeholders(loss):
    fit = jc.fit(loss, reg.L1(), noise=noise.Gaussian(1.0))
    kink = jc.Differentiability(*np.array([True, False, True, True]), np.zeros(()))
    assert repr(kink).startswith("Differentiability(the fit is on a kink")
    assert len(repr(jax.tree.map(lambda x: np.stack([x, x]), fit))) < 150
    for result in (fit, fit.solution, kink):
        assert "=7" in repr(jax.tree.map(lambda _: 7, result))
