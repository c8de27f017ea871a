"""The command and the plots."""

import json
import subprocess
import sys

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from oracles import axes, classes, regression, theta

import jaxlinear as jl
from jaxlinear import plot


def command(arguments):
    return subprocess.run(
        [sys.executable, "-m", "jaxlinear", *arguments.split()],
        capture_output=True,
        text=True,
        timeout=280,
    )


@pytest.mark.slow
def test_the_default_run_as_json():
    models = json.loads(command("--json").stdout)["models"]
    assert set(models) == {"ols", "pca", "lda"}
    for found in models.values():
        assert found["gradient_ok"] and found["descent_status"] == "OK"
        assert found["descent_gap"] < 1e-3


@pytest.mark.slow
def test_flags():
    text = command("--model ridge --rows 20 --features 2 --dtype float64").stdout
    assert "20 rows of 2 features, float64" in text and "(OK)" in text
    assert "--rows must be at least 3" in command("--rows 0").stderr


@pytest.mark.medium
def test_plots_draw_the_fits_numbers_on_the_given_axes(rng):
    line, bars, dots, histogram = Figure().subplots(4)
    X, y = regression(rng, 50, 1)
    assert plot.fitted_line(jl.ols(X, y), X, y, ax=line) is line
    ends, heights = line.lines[0].get_data()
    np.testing.assert_allclose(heights, theta(X, y)[0] + theta(X, y)[1] * ends, rtol=1e-5)
    X, labels = classes(rng, 50, 5)
    fit, (variances, components) = jl.pca(X, 2), axes(X)
    heights = [bar.get_height() for bar in plot.scree(fit, ax=bars).patches]
    np.testing.assert_allclose(heights, variances[:2] / variances.sum(), rtol=1e-5)
    (drawn,) = plot.projection(fit, X, labels, ax=dots).collections
    second = np.all(drawn.get_facecolors()[:, :3] == to_rgb("C1"), 1)
    right = (X - X.mean(0))[labels == 1] @ components[:2].T
    np.testing.assert_allclose(
        np.sort(drawn.get_offsets()[second], 0), np.sort(right, 0), atol=1e-4
    )
    plot.projection(jl.lda(X, labels % 2), X, ax=histogram)
    assert sum(bar.get_height() for bar in histogram.patches) == 50
    with pytest.raises(TypeError, match="pass a LinearFit"):
        plot.fitted_line(fit, X, y)


def test_a_projection_keeps_order_colours_and_missing_labels_apart(rng):
    X, names = rng.normal(size=(50, 5)).astype("f4"), list("zyxwvutsrqpon")
    labels = pd.Series(pd.Categorical([None, *np.resize(names, 49)], names))
    legend = plot.projection(jl.pca(X, 2), X, labels, ax=Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == [*names, "missing"]
    assert len({tuple(handle.get_color()) for handle in legend.legend_handles}) == 14


def test_a_diverged_run_does_not_stretch_the_contours(rng):
    X, y = regression(rng, 50, 1)
    fits, traces = jax.vmap(
        lambda rate: jl.ols_gd(X, y, optimizer=optax.sgd(rate), steps=40, keep_iterates=True)
    )(np.array([0.3, 3], "f4"))
    runs = {"slow": (fits[0], traces[0]), "fast": (fits[1], traces[1])}
    ax = plot.loss_contours(jl.ols(X, y), X, y, runs, ax=Figure().subplots())
    assert np.abs([ax.get_xlim(), ax.get_ylim()]).max() < 10
    assert "fast (diverged)" in ax.get_legend_handles_labels()[1]


@pytest.mark.medium
@pytest.mark.parametrize("count", [3, 25])
def test_the_legend_of_a_projection_covers_no_point(rng, count):
    X, labels = classes(rng, 600, 3, n_classes=count)
    ax = plot.projection(jl.pca(X, 2), X, labels, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    legend = ax.get_legend().get_window_extent()
    assert ax.get_window_extent().x1 <= legend.x0 and legend.x1 <= ax.figure.bbox.x1
