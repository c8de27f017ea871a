"""`python -m jaxlinear bench`."""

import json
import subprocess
import sys

import pytest

from jaxlinear._command.bench import cells
from jaxlinear._command.bench.main import main

pytestmark = pytest.mark.usefixtures("quick_compilation")

SMALL = "--model ols --method closed --dtype float32 --columns independent --shape 8x20x3"


@pytest.mark.slow
def test_the_quick_run_covers_every_model_by_every_method(tmp_path):
    saved, picture = tmp_path / "run.json", tmp_path / "run.png"
    command = [
        sys.executable,
        "-m",
        "jaxlinear",
        "bench",
        "--quick",
        "--json",
        saved,
        "--plot",
        picture,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, check=True)
    record = json.loads(saved.read_text())
    assert record["complete"] and record["format_version"] == 2 and picture.stat().st_size
    assert len({(cell["model"], cell["method"]) for cell in record["cells"]}) == 9
    assert record["date"] and record["device"]["processor"] and record["device"]["cores"] > 0
    assert set(record["limits"]) == {"float32"} and "ols fast float32" in done.stdout
    for cell in record["cells"]:
        assert cell["runs"] >= 5 and cell["spread_seconds"] > 0
        assert set(cell["peers"]) == {"one_liner", "svd" if cell["model"] == "pca" else "lstsq"}
        assert ("steps" in cell and "optimizer" in cell) == (cell["method"] == "descent")
        if cell["columns"] == "independent":
            assert all(found["error"] < 1e-3 for found in (cell, *cell["peers"].values()))
        elif cell["method"] == "closed":
            assert cell["error"] < 1e-6
        assert cell["fits_per_second"] == pytest.approx(cell["shape"][0] / cell["median_seconds"])


@pytest.mark.medium
def test_a_cell_too_large_is_skipped_and_a_saved_run_is_compared(tmp_path, capsys):
    saved = str(tmp_path / "run.json")
    assert main([*SMALL.split(), "99999999999x64x4", "--json", saved]) == 0
    assert (
        "skipped ols closed float32 99999999999x64x4 independent: does not fit"
        in capsys.readouterr().out
    )
    assert main([*SMALL.split(), "--against", saved]) == 0
    assert "x saved" in capsys.readouterr().out


@pytest.mark.slow
def test_descent_races_the_closed_form(monkeypatch, capsys):
    monkeypatch.setattr(cells, "ladder", lambda *_: [])
    monkeypatch.setattr(cells, "crossover_shapes", lambda _: [(200, 8)])
    assert main(["--model", "ols", "--dtype", "float32"]) == 0
    assert "Least squares to an error of 1e-05: descent is" in capsys.readouterr().out


def test_an_interrupted_run_keeps_what_it_measured(tmp_path, monkeypatch, capsys):
    def measure(cell, *args, real=cells.measure):
        if cell.shape[0] == 9:
            printed = capsys.readouterr().out  # so far
            assert "2 cells to measure: about 1 min" in printed and "8x20x3 independent" in printed
            raise KeyboardInterrupt
        return real(cell, *args)

    monkeypatch.setattr(cells, "measure", measure)
    assert main([*SMALL.split(), "9x20x3", "--json", str(tmp_path / "run.json")]) == 130
    record = json.loads((tmp_path / "run.json").read_text())
    assert [cell["shape"] for cell in record["cells"]] == [[8, 20, 3]] and not record["complete"]
    assert "Interrupted" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shape 8x4", "not BATCHxROWSxFEATURES"),
        ("--shape 8x4x4", "more rows than features"),
        ("--device cpu:9", "no device"),
        ("--json nowhere/run.json", "cannot write"),
        ("--plot run.txt", "must end in"),
        ("--against absent.json", "cannot read"),
        ("--against list.json", "not a file that"),
        ("--against future.json", "format version 3"),
    ],
)
def test_a_wrong_flag_or_file_is_explained(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.json").write_text("[1]")
    (tmp_path / "future.json").write_text('{"format_version": 3}')
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert message in capsys.readouterr().err
