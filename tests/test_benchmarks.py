"""The harness judges, calibrates and reports correctly. No test here depends on a speed."""

import json

import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression

import jaxlogit as jl
from benchmarks import race, report, timing
from benchmarks.__main__ import load, main
from benchmarks.registry import CASES, Case
from benchmarks.results import Result, Row
from benchmarks.yardstick import Problem, Yardstick, minimum, objective


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(timing, "MIN_SECONDS", 0.005)


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_classes", [None, 3])
def test_yardstick_finds_scikit_learns_optimum_from_zero(storage, n_classes):
    X, y, _ = jl.datasets.correlated(300, 4, n_classes=n_classes)
    weights = np.arange(300) % 3.0
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, weights)
    zero = np.zeros_like(peer.coef_), np.zeros_like(peer.intercept_)
    yardstick = Yardstick(Problem(storage(X), y, weights=weights, n_classes=n_classes), zero)
    assert yardstick.gap((peer.coef_, peer.intercept_)) < 1e-12
    assert yardstick.gap((1.01 * peer.coef_, peer.intercept_)) > 1e-6
    assert yardstick.gap((np.nan * peer.coef_, peer.intercept_)) == np.inf


def test_yardstick_finds_the_lasso_optimum_from_zero():
    X, y, _ = jl.datasets.correlated(300, 8)
    coef, intercept = jl.fit(X, y, l1=10.0, tol=1e-8).params
    problem = Problem(X, y, l2=0.0, l1=10.0)
    assert 0 < np.count_nonzero(coef) < 8
    expected = objective(problem, np.append(intercept, coef)[None])
    assert minimum(problem, np.zeros((1, 9))) == pytest.approx(expected, rel=1e-11)


class GivenGap:
    """A yardstick for answers that are their own gap."""

    promised_gap = 1e-10

    def __init__(self, _):
        pass

    def gap(self, answer):
        return answer


def pretend(name, rate, seconds_a_step, **options):
    def solve(steps):
        return timing.Timed(rate**steps, seconds_a_step * steps)

    return race.Peer(name, solve, **options)


def test_peers_get_the_fewest_steps_and_hopeless_ones_are_stopped():
    peers = [
        pretend("quick", 0.4, 0.01),
        pretend("hopeless", 0.999, 0.01),
        pretend("absent", 0.1, 0.001, needs="no_such_module"),
        race.Peer("broken", lambda steps: 1 / 0),
    ]
    result = race.race("pretend", lambda: timing.Timed(0.0, 0.04), peers, GivenGap).require(3)
    _, quick, hopeless, absent, broken = result.rows
    assert quick.note == "16 steps"  # 0.4^15 is 1.07e-6
    assert quick.matched_seconds == pytest.approx(0.26)  # 0.4^25 is 1.1e-10
    assert hopeless.stopped and quick.seconds < hopeless.seconds < 3 * quick.seconds
    assert absent.note.startswith("skipped") and broken.note.startswith("failed")
    assert result.targets[0].value == pytest.approx(4) and result.targets[0].met


def test_a_fast_wrong_answer_meets_no_target():
    peers = [pretend("quick", 0.4, 0.01)]
    result = race.race("wrong", lambda: timing.Timed(1e-3, 1e-6), peers, GivenGap).require(3)
    assert report.verdict(result.targets[0]) == "INACCURATE"


@pytest.mark.slow
def test_real_cases_run_save_and_render(tmp_path, capsys):
    saved, chart = tmp_path / "run.json", tmp_path / "chart.png"
    assert main(["small", "sparse", "gradients", "--scale", "0.001", "--json", str(saved)]) == 0
    results = json.loads(saved.read_text())["results"]
    assert {result["case"] for result in results} == {"small", "sparse", "gradients"}
    for result in results[:2]:
        assert result["rows"][0]["error"] < 1e-6
        assert any(peer["seconds"] for peer in result["rows"][1:])

    capsys.readouterr()
    assert main(["--render", str(saved), "--details", "--chart", str(chart)]) == 0
    assert "scikit-learn newton-cg" in capsys.readouterr().out
    assert chart.read_bytes().startswith(b"\x89PNG")


def test_a_failing_case_does_not_end_the_run_and_a_rerun_replaces_it(monkeypatch, tmp_path):
    def fine(scale):
        return [Result("fine", [Row("jaxlogit", 1.0)])]

    first, second = tmp_path / "first.json", tmp_path / "second.json"
    monkeypatch.setitem(CASES, "flaky", Case("test", lambda scale: 1 / 0))
    monkeypatch.setitem(CASES, "steady", Case("test", fine))
    assert main(["test", "--json", str(first)]) == 1
    assert [bool(result.failure) for result in load([first])[0].results] == [True, False]

    monkeypatch.setitem(CASES, "flaky", Case("test", fine))
    assert main(["flaky", "--json", str(second)]) == 0
    assert [result.failure for result in load([first, second])[0].results] == ["", ""]


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["tal"])
    assert "no case or group is called tal" in capsys.readouterr().err
