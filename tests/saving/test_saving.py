"""`save` and `load`: round trips, files of earlier releases, and files that cannot be trusted."""

import dataclasses
import datetime
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import jaxlogit as jl

SAVED = Path(__file__).parent / "saved"
FORMULA = "y ~ bs(x, df=4) + scale(`CD4+`) * C(g, contr.sum) + poly(dose, 2) + I(~flag) + h"


def simulate(n=200):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    return pd.DataFrame(
        {
            "y": np.where(rng.logistic(size=n) < x, "yes", "no"),
            "x": x,
            "CD4+": rng.normal(500, 100, n),
            "dose": rng.lognormal(size=n),
            "g": rng.choice(list("abc"), n),
            "h": pd.Categorical(rng.choice(["low", "high"], n), ["low", "high"], ordered=True),
            "flag": rng.random(n) < 0.4,
            "k": rng.integers(3, size=n),
            "site": [f"site {j}" for j in rng.integers(40, size=n)],
        }
    )


@pytest.fixture(scope="module")
def frame():
    return simulate()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jaxlogit"


@pytest.fixture
def saved(frame, path):
    jl.save(jl.fit_formula("y ~ log(dose) + g", frame), path)
    return path


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, change=lambda header: None, **arrays):
    found = members(path)
    change(header := json.loads(found["model.json"]))
    found["model.json"] = json.dumps(header)
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), array)
        found[f"{name}.npy"] = buffer.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in found.items():
            archive.writestr(name, data)


FITS = {
    "named": lambda X, k: jl.fit(X, k == 0, l2=[1.0, 2.0], l1=0.5),
    "firth": lambda X, k: jl.fit(X.to_numpy(), k == 0, firth=True, intercept=False),
    "softmax": lambda X, k: jl.fit(X, k, n_classes=3),
    "jax": lambda X, k: jl.fit(jnp.asarray(X.to_numpy(np.float32)), jnp.asarray(k == 0)),
    "batch with a failure": lambda X, k: jl.fit_many(X, np.stack([k == 0, X["x"] > 0])),
    "path": lambda X, k: jl.fit_path(X, k == 0, l2=[1.0, 10.0]).fits,
    "softmax batch": lambda X, k: jl.fit_many(X, np.stack([k, k[::-1]]), n_classes=3),
}


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_field_of_a_fit_comes_back(frame, path, kind):
    fit = FITS[kind](frame[["x", "dose"]], frame["k"].to_numpy())
    jl.save(fit, path)
    loaded = jl.load(str(path))
    assert jax.tree.structure(loaded) == jax.tree.structure(fit) and repr(loaded) == repr(fit)
    assert loaded.params.names == fit.names
    for found, expected in zip(jax.tree.leaves(loaded), jax.tree.leaves(fit), strict=True):
        assert_array_equal(found, np.asarray(expected), strict=True)
    assert isinstance(loaded.coef, np.ndarray)
    assert isinstance(loaded.status, jl.Status) == (np.ndim(fit.status) == 0)
    assert_array_equal(np.load(path)["coef"], fit.coef)


def test_a_loaded_fit_serves_inference(frame, path):
    X, y = frame[["x", "dose"]], frame["flag"]
    jl.save(fit := jl.fit(X, y), path)
    assert_array_equal(jl.infer(jl.load(path), X, y).se, jl.infer(fit, X, y).se)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"clusters": "site", "offset": "dose"}),
        ("y ~ x + g", {"firth": True}),
        ("y ~ 0 + g:x + cr(dose, df=3, constraints='center')", {"weights": "dose"}),
        ("y ~ x + C(k) + I(h > 'low')", {"l2": 1.0}),
        ("k + (2 - k) ~ pd.cut(x, [-np.inf, 0, 1, np.inf]) + g.str.upper()", {}),
        ("flag ~ 1", {}),
    ],
)
def test_a_formula_model_comes_back(frame, path, formula, options):
    model = jl.fit_formula(formula, frame, **options)
    jl.save(model, path)
    loaded = jl.load(path)
    for some in (frame, frame[:1]):
        assert_frame_equal(loaded.predict(some), model.predict(some), check_exact=True)
    assert str(loaded.summary()) == str(model.summary()) and repr(loaded) == repr(model)
    if "l2" not in options:
        assert_frame_equal(loaded.odds_ratios(), model.odds_ratios(), check_exact=True)
        assert repr(loaded.inference) == repr(model.inference)
        term = model.coef.index[-1]
        assert loaded.wald_test(term).statistic == model.wald_test(term).statistic
    jl.save(loaded, again := path.with_suffix(".again"))
    assert again.read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "level",
    [
        lambda k: datetime.date(2020, 1, 1 + k),
        lambda k: pd.Timestamp(2020, 1, 1 + k, tz="Europe/Paris"),
        lambda k: pd.Timedelta(days=k),
        lambda k: pd.Period("2020Q1") + k,
        lambda k: k / 10,
        lambda k: k > 0,
        lambda k: 2**60 + k,
    ],
)
def test_levels_and_names_of_any_kind(frame, path, level):
    table = pd.DataFrame({"y": frame["y"], "class": [*map(level, frame["k"])], "a`b": frame["x"]})
    jl.save(model := jl.fit_formula("y ~ . - class + C(class)", table), path)
    assert_frame_equal(jl.load(path).predict(table), model.predict())


@pytest.mark.slow
def test_another_process_predicts_the_same(frame, path):
    jl.save(model := jl.fit_formula(FORMULA, frame, clusters="site"), path)
    script = (
        "import json, sys, jaxlogit as jl\n"
        "print(jl.load(sys.argv[1]).predict(json.load(sys.stdin)).to_numpy().tolist())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, path],
        input=json.dumps(frame[:9].to_dict("list")),
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    assert json.loads(done.stdout) == model.predict(frame[:9]).to_numpy().tolist(), done.stderr


def test_a_loaded_model_keeps_its_guards(frame, path):
    with pytest.warns(UserWarning, match="Aliased"):
        model = jl.fit_formula("y ~ g * flag", frame[(frame["g"] != "c") | ~frame["flag"]])
    jl.save(model, path)
    loaded = jl.load(path)
    assert_array_equal(loaded.inference.estimate, model.inference.estimate)
    with pytest.warns(UserWarning, match="do not determine"):
        loaded.predict({"g": ["c"], "flag": [True]})
    with pytest.raises(ValueError, match="level 'd', which the fit has not seen"):
        loaded.predict({"g": ["d"], "flag": [True]})
    jl.save(jl.fit_formula("y ~ lag(x)", frame), path)
    with pytest.raises(ValueError, match="from other rows"):
        jl.load(path).predict(frame)


def test_methods_that_need_the_rows_say_so(saved):
    model = jl.load(saved)
    for method in (
        model.predict,
        model.marginal_effects,
        model.influence,
        lambda: model.likelihood_ratio_test("g"),
        lambda: model.conf_int(profile=True),
    ):
        with pytest.raises(ValueError, match="needs the fitted rows"):
            method()


def test_the_file_holds_no_row(path):
    sizes = []
    for frame in (simulate(200), simulate(5000)):
        formula, context = "y ~ g + I(x + np.array(rows))", {"rows": frame["dose"].tolist()}
        model = jl.fit_formula(formula, frame, clusters="site", weights="dose", context=context)
        jl.save(model, path)
        data = path.read_bytes()
        assert b"site " not in data
        for value in frame[["x", "dose"]].to_numpy()[:200].ravel():
            assert value.tobytes() not in data and str(value).encode() not in data
        sizes.append(len(data))
    assert sizes[1] < sizes[0] + 50


def test_constants_are_stored_and_functions_are_asked_for(frame, path):
    from scipy import special

    def scale(values):  # which must not be taken for the built-in one
        return values / 7

    knots = np.array([-0.5, 0.5])  # noqa: F841
    model = jl.fit_formula("y ~ bs(x, knots=knots) + scale(special.erf(dose))", frame)
    jl.save(model, path)
    with pytest.raises(ValueError, match=r"context=\{'scale': \.\.\., 'special.erf': \.\.\.\}"):
        jl.load(path, context={"special": special})
    loaded = jl.load(path, context={"scale": scale, "special.erf": special.erf})
    assert_frame_equal(loaded.predict(frame), model.predict(frame))


def test_what_cannot_be_loaded_is_not_saved(frame, path):
    with pytest.raises(ValueError, match=r"may not use `\.apply`.*function"):
        jl.save(jl.fit_formula("y ~ x.apply(np.tanh)", frame), path)
    fit = jl.fit(frame[["x"]], frame["flag"])
    with pytest.raises(TypeError, match="not a Params"):
        jl.save(fit.params, path)
    with pytest.raises(ValueError, match="under jit"):
        jax.jit(lambda coef: jl.save(dataclasses.replace(fit, l2=coef), path))(fit.coef)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    "code",
    [
        "open('made', 'w')",
        "__import__('pathlib').Path('made').touch()",
        "np.save('made', dose)",
        "pd.read_pickle('made')",
        "dose.to_csv('made')",
        "log(dose).to_csv('made')",
        "dose.agg('to_csv', 0, 'made')",
        "dose.values.tofile('made')",
        "dose.map(eval)",
        "dose.__class__",
        "log.__globals__",
        "np.log.__class__",
        "Q('dose').to_csv('made')",
        "'{0.__class__}'.format(dose)",
        "f'{dose}'",
        "(lambda: dose)()",
        "[v for v in dose]",
        "(np := dose)",
        "scale(dose, _state={})",
        "scale(dose, **{})",
        "unasked(dose)",
    ],
)
def test_a_formula_in_a_file_is_not_trusted(saved, code, monkeypatch):
    monkeypatch.chdir(saved.parent)
    rewrite(saved, lambda header: header["recipe"]["factors"][0].update(code=code))
    with pytest.raises(ValueError, match="does not run from a file"):
        jl.load(saved, context={"unasked": np.log})
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    ("change", "arrays", "message"),
    [
        (lambda h: h.update(version=2), {}, "format version 2.*Upgrade"),
        (lambda h: h.update(kind="forest"), {}, "kind 'forest'.*Upgrade"),
        (lambda h: h["fit"].update(model="probit"), {}, "model 'probit'.*Upgrade"),
        (lambda h: h.pop("recipe"), {}, "damaged.*recipe"),
        (lambda h: h["recipe"]["terms"].pop(), {}, "damaged.*terms"),
        (lambda h: h["fit"]["names"].pop(), {}, "damaged.*names"),
        (len, {"root": np.eye(2)}, "damaged.*root"),
        (len, {"intercept": np.ones(2)}, "damaged.*intercept"),
        (len, {"coef": np.array([{}, {}, {}])}, "damaged.*coef"),  # a pickle
    ],
)
def test_altered_and_newer_files(saved, change, arrays, message):
    rewrite(saved, change, **arrays)
    with pytest.raises(ValueError, match=f"Cannot load .*model.jaxlogit.*{message}"):
        jl.load(saved)


def test_damaged_and_foreign_files(saved):
    whole, coef = saved.read_bytes(), jl.load(saved).fit.coef
    for data in (
        b"",
        whole[:-30],
        whole.replace(coef.tobytes(), (2 * coef).tobytes()),
        whole.replace(b"log(dose)", b"exp(dose)"),
    ):
        saved.write_bytes(data)
        with pytest.raises(ValueError, match="damaged"):
            jl.load(saved)
    np.savez(other := saved.with_suffix(".npz"), coef=coef)
    with pytest.raises(ValueError, match=r"not written by `jl\.save`"):
        jl.load(other)
    with pytest.raises(FileNotFoundError):
        jl.load(saved.with_suffix(".absent"))


def test_a_failed_write_leaves_the_old_file(frame, saved, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    before, fit = saved.read_bytes(), jl.fit(frame[["x"]], frame["flag"])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        jl.save(fit, saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
    saved.chmod(0o600)
    mode = saved.stat().st_mode
    jl.save(fit, saved)
    assert saved.stat().st_mode == mode and jl.load(saved).names == ("x",)


@pytest.mark.parametrize("name", json.loads((SAVED / "expected.json").read_text("utf-8"))["files"])
def test_files_of_earlier_releases(name):
    """Add files for a new version or kind of model, and never write these again."""
    expected = json.loads((SAVED / "expected.json").read_text("utf-8"))
    model, rows, values = jl.load(SAVED / name), expected["rows"], expected["files"][name]
    if isinstance(model, jl.Fit):
        assert_allclose(jl.predict_proba(model, pd.DataFrame(rows)), values["predict"], rtol=1e-12)
    else:
        assert_allclose(model.predict(rows), values["predict"], rtol=1e-12)
        assert_allclose(model.odds_ratios(), values["odds_ratios"], rtol=1e-12)
