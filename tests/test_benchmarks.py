"""The harness judges, calibrates and reports correctly. No test here depends on a speed."""

import functools
import os
import time

import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression

import jaxlogit as jl
from benchmarks import corpus, gpt2, gpu_report, peers, processes, race, report, timing
from benchmarks.__main__ import main
from benchmarks.cases.batches import bootstrap_counts
from benchmarks.registry import CASES, Case
from benchmarks.results import Result, Row, Run, load
from benchmarks.yardstick import Problem, Yardstick, minimum, objective


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(timing, "median", functools.partial(timing.median, seconds=0))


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


@pytest.mark.filterwarnings("ignore:The solver 'liblinear' was deprecated")
def test_liblinear_is_given_our_objective():
    X, y, _ = jl.datasets.correlated(300, 8)
    problem = Problem(X, y, l2=0.0, l1=10.0)
    answer = peers.liblinear(problem).solve(100)
    assert Yardstick(problem, answer).gap(answer) < race.GAP / 10


@pytest.mark.slow
def test_the_recovered_weights_are_the_bootstraps():
    X, y, _ = jl.datasets.correlated(100, 3)
    fits = jl.bootstrap(jax.random.key(0), X, y, draws=8, l2=1.0).fits
    expected = [jl.fit(X, y, weights=w, l2=1.0).coef for w in bootstrap_counts(4, len(y))]
    np.testing.assert_allclose(fits.coef[:4], expected, atol=1e-3)


def test_activations_are_balanced_and_computed_once(monkeypatch, tmp_path):
    labels = np.repeat(np.arange(8), 90)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(corpus, "_read_docstrings", lambda: (labels.astype(str), labels))
    monkeypatch.setattr(gpt2, "mean_states", lambda texts: np.array(texts, float)[None, :, None])
    X, y = corpus.activations(400, 5, layer=1)
    assert np.bincount(y).tolist() == [80] * 5 and np.array_equal(X[:, 0], y)
    monkeypatch.delattr(gpt2, "mean_states")
    assert np.bincount(corpus.activations(21, 7, layer=1)[1]).tolist() == [3] * 7


def test_a_time_is_the_median(no_waiting):
    times = iter([9.0, 2.0])
    assert timing.median(lambda: timing.Timed(None, next(times)), [1.0]) == 2.0


def test_each_first_call_has_a_process_of_its_own():
    assert len({os.getpid(), *processes.fresh(os.getpid, 2)}) == 3


class GivenGap:
    """A yardstick for answers that are their own gap."""

    def __init__(self, _):
        pass

    def gap(self, answer):
        return answer


def pretend(name, rate, seconds_a_step, **options):
    def solve(steps):
        return timing.Timed(rate**steps, seconds_a_step * steps)

    return race.Peer(name, solve, **options)


def pretend_race(gap, rivals):
    return race.race("pretend", lambda: timing.Timed(gap, 0.04), rivals, GivenGap, first=None)


def test_peers_get_the_fewest_steps_and_hopeless_ones_are_stopped(no_waiting):
    rivals = [
        race.Peer("stalled", lambda steps: timing.Timed(1e-3, 1e-6)),
        pretend("quick", 0.4, 0.01),
        pretend("hopeless", 0.999, 0.01),
        pretend("absent", 0.1, 0.001, needs="no_such_module"),
        race.Peer("broken", lambda steps: 1 / 0),
    ]
    result = pretend_race(0.0, rivals).require(3).require(5)
    _, stalled, quick, hopeless, absent, broken = result.rows
    assert quick.note == "16 steps"  # 0.4^15 is 1.07e-6
    assert hopeless.stopped and quick.seconds < hopeless.seconds < 3 * quick.seconds
    assert stalled.seconds is None
    assert absent.note.startswith("skipped") and broken.note.startswith("failed")
    assert result.targets[0].value == pytest.approx(4)
    assert list(map(result.verdict, result.targets)) == ["met", "MISSED"]


def test_a_fast_wrong_answer_meets_no_target_and_gets_no_time_on_the_page(no_waiting):
    result = pretend_race(1e-3, [pretend("quick", 0.4, 0.01)]).require(3)
    assert result.verdict(result.targets[0]) == "INACCURATE"
    page = report.markdown(Run({}, 1.0, [result]))
    assert "pretend: INACCURATE" in page and "40 ms" not in page


def test_the_page_names_the_fastest_peer_of_each_call_and_no_target():
    rows = [
        Row("jaxlogit", 0.1, first_seconds=0.2),
        Row("compiled", 0.3, first_seconds=5.0),
        Row("loop", 1.5, first_seconds=1.6),
    ]
    result = Result("work", rows, group="first-calls").require(77, first=True)
    lines = report.markdown(Run({}, 1.0, [result])).splitlines()[-2:]
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines] == [
        ["work", "first", "200 ms", "loop", "1.6 s", "8x"],
        ["", "warm", "100 ms", "compiled", "300 ms", "3x"],
    ]


def test_a_later_file_replaces_the_cases_that_it_ran_again(tmp_path):
    paths = tmp_path / "first.json", tmp_path / "second.json"
    Run({}, 1.0, [Result("old", case="a"), Result("kept", case="b")]).save(paths[0])
    Run({}, 1.0, [Result("new", case="a")]).save(paths[1])
    assert [result.title for result in load(paths)[0].results] == ["kept", "new"]


@pytest.mark.slow
def test_cases_run_save_and_render(tmp_path, capsys):
    saved, chart = tmp_path / "run.json", tmp_path / "chart.png"
    assert main(["sparse", "categorical", "--scale", "0.001", "--json", str(saved)]) == 0
    sparse, _ = load([saved])[0].results
    assert sparse.rows[0].first_seconds and sparse.fastest()

    capsys.readouterr()
    assert main(["--render", str(saved), "--details", "--chart", str(chart)]) == 0
    assert "scikit-learn newton-cg" in capsys.readouterr().out
    assert chart.read_bytes().startswith(b"\x89PNG")


def never_ends(scale):
    time.sleep(600)


def breaks(scale):
    raise ValueError("on purpose")


@pytest.mark.slow
def test_the_gpu_report_goes_on_past_failures_and_overruns(monkeypatch, tmp_path, capsys):
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = device")
    (tmp_path / "test_it.py").write_text(
        "import pytest\n@pytest.mark.device\ndef test_chosen(): assert 0\ndef test_other(): pass"
    )
    monkeypatch.setitem(CASES, "breaks", Case("gpu", breaks))
    monkeypatch.setitem(CASES, "overruns", Case("gpu", never_ends))
    run_within = processes.within

    def impatient(limit, call):
        return run_within(1 if call.func.__self__.results is never_ends else limit, call)

    monkeypatch.setattr(processes, "within", impatient)
    saved, cases = tmp_path / "report.json", ["gpu-tall", "gpu-gradient"]
    options = ["--scale", "0.0002", "--jobs", "1", "--routes", "train", "--tests", str(tmp_path)]
    parts = ["tests", "differential", "breaks", "overruns", *cases]
    assert gpu_report.main([*parts, "--json", str(saved), *options]) == 1

    results = {result.case: result for result in load([saved])[0].results}
    assert {name: result.failure for name, result in results.items() if result.failure} == {
        "tests": "exit status 1",
        "breaks": "ValueError('on purpose')",
        "overruns": "stopped after 1 s",
    }
    assert "1 failed in" in results["tests"].log and "fits in" in results["differential"].log
    assert all(results[name].accurate and results[name].fastest() for name in cases)
    capsys.readouterr()
    main(["--render", str(saved)])
    assert "JAX Newton" in capsys.readouterr().out


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["tal"])
    assert "no case or group is called tal" in capsys.readouterr().err
