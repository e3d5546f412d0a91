"""The README's map of the code has every module, and imports follow it."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "jaxlogit"
TABLE = (ROOT / "README.md").read_text("utf-8").partition("## The code")[2]
ENTRIES = [
    (name, int(layer))
    for layer, cell in re.findall(r"^\| (\d+) \| (.*?) \|", TABLE, re.MULTILINE)
    for name in re.findall(r"`([^`]+)`", cell)
]
LAYERS = dict(ENTRIES)
MODULES = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))
# `save` writes the release into a file, and reads it from the package only when it is called.
EXEMPT = {("_saving/entry.py", "__init__.py")}


def layer_of(module):
    return LAYERS.get(module, LAYERS.get(module.partition("/")[0] + "/"))


def module_of(dotted):
    """The file behind a name such as `jaxlogit._input.data.Data`."""
    parts = dotted.split(".")[1:]
    files = ("/".join(parts) + ".py", "/".join([*parts, "__init__.py"]))
    return next((f for f in files if f in MODULES), None) or module_of(dotted.rpartition(".")[0])


def imports_of(module):
    """Those inside functions count too."""
    names = []
    for node in ast.walk(ast.parse((PACKAGE / module).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    found = {module_of(name) for name in names if name.partition(".")[0] == "jaxlogit"}
    return {other for other in found if (module, other) not in EXEMPT}


IMPORTS = {module: imports_of(module) for module in MODULES}


def test_the_model_comes_first():
    assert ENTRIES[0][0] == "model.py"


def test_every_module_is_on_the_map():
    assert [module for module in MODULES if layer_of(module) is None] == []


def test_every_entry_exists_and_is_listed_once():
    assert [name for name in LAYERS if not (PACKAGE / name).exists()] == []
    assert len(LAYERS) == len(ENTRIES)


def test_imports_are_found():
    assert {"model.py", "_params.py"} <= IMPORTS["_families/bernoulli.py"]
    assert {"_formula/model.py", "_input/__init__.py"} <= IMPORTS["_formula/entry.py"]


def test_imports_point_down():
    pairs = [(module, other) for module in MODULES for other in IMPORTS[module]]
    assert [(a, b) for a, b in pairs if layer_of(b) > layer_of(a)] == []


def test_imports_make_no_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()
