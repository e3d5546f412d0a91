"""docs/api.md has every public name, and its signatures and attributes are the code's."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import jaxlogit as jl

PAGE = (Path(__file__).resolve().parents[1] / "docs/api.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL))
MODULES = {"`jl.datasets`": jl.datasets, "`jl.plot`": jl.plot, "`jl.sklearn`": jl.sklearn}
# The section's title, the code in the first cell, and the second cell, for each row of a table.
ROWS = [
    (title, *row)
    for title, text in SECTIONS.items()
    for row in re.findall(r"^\| `([^`]+)` \| (.*) \|$", text, re.MULTILINE)
]
CALLS = [(title, code) for title, code, _ in ROWS if "(" in code]
RESULTS = {code: cell for _, code, cell in ROWS if code in jl.__all__ and cell.startswith("`")}


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def name_of(code):
    return code.partition("(")[0]


def members(cls):
    """The public fields, properties and methods that a class has, less those of Python's types."""
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    ours = [base for base in cls.__mro__ if base.__module__.startswith("jaxlogit")]
    names = {*fields, *(name for base in ours for name in vars(base))}
    return {name for name in names if not name.startswith("_")}


def assert_signature(code, function):
    """Names, order, kinds and defaults. The page leaves out annotations and `self`."""
    actual = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    shown = ast.parse(f"def {code}: ...").body[0].args
    assert f"({ast.unparse(shown)})" == str(inspect.Signature(actual)), name_of(code)


@pytest.fixture(scope="module")
def formula_model():
    return jl.fit_formula("y ~ x", {"x": [0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 1]})


@pytest.mark.parametrize("module", [jl, *MODULES.values()], ids=lambda module: module.__name__)
def test_every_public_name_is_there(module):
    text = "".join(text for title, text in SECTIONS.items() if MODULES.get(title, jl) is module)
    shown = {name_of(code) for code in spans(text)}
    shown |= {title.strip("`").removeprefix("jl.") for title in SECTIONS.keys() & MODULES.keys()}
    assert module.__all__ and set(module.__all__) - shown == set()


def test_every_public_function_has_its_signature_there():
    functions = {
        (module, name)
        for module in [jl, *MODULES.values()]
        for name in module.__all__
        if callable(value := getattr(module, name)) and not inspect.isclass(value)
    }
    shown = {(MODULES.get(title, jl), name_of(code)) for title, code in CALLS}
    assert functions and functions - shown == set()


@pytest.mark.parametrize(("title", "code"), CALLS, ids=[name_of(code) for _, code in CALLS])
def test_signature(title, code, formula_model):
    is_method = title == "Formulas" and name_of(code) != "fit_formula"
    owner = formula_model if is_method else MODULES.get(title, jl)
    assert_signature(code, getattr(owner, name_of(code)))


@pytest.mark.parametrize("name", RESULTS)
def test_contents_of_a_result(name):
    cls, shown = getattr(jl, name), spans(RESULTS[name])
    assert {name_of(code) for code in shown} == set(getattr(cls, "__members__", members(cls)))
    for code in shown:
        if "(" in code:
            assert_signature(code, getattr(cls, name_of(code)))


def test_fields_of_a_fit():
    table = SECTIONS["Fitting"].partition("| field |")[2]
    first_cells = re.findall(r"^\| (.*?) \|", table, re.MULTILINE)
    assert set(spans(" ".join(first_cells))) == members(jl.Fit)


def test_contents_of_a_formula_model(formula_model):
    section = SECTIONS["Formulas"]
    attributes = spans(re.search(r"has the attributes(.*?)methods", section, re.DOTALL)[1])
    assert attributes and [name for name in attributes if not hasattr(formula_model, name)] == []
    cls = type(formula_model)
    methods = {name for name in members(cls) if inspect.isfunction(getattr(cls, name, None))}
    assert methods and methods <= {name_of(code) for code in spans(section)}


@pytest.mark.parametrize("name", jl.sklearn.__all__)
def test_methods_of_an_estimator(name):
    cls = getattr(jl.sklearn, name)
    (cell,) = [cell for _, code, cell in ROWS if name_of(code) == name]
    assert_signature(*spans(cell), cls.fit)
    listed = spans(SECTIONS["`jl.sklearn`"].partition("Both have")[2])
    fitted = cls().fit([[row] for row in range(20)], [0, 1] * 10)
    assert listed and [member for member in listed if not hasattr(fitted, member)] == []
