"""The examples in the package's docstrings run, and print what they show."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

import jaxlogit as jl

PACKAGE = Path(jl.__file__).parent
PROMPT = re.compile(r"^\s*>>> ", re.MULTILINE)


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


# The number of examples in each module that has any, read from its text.
EXAMPLES = {
    module_name(path): count
    for path in sorted(PACKAGE.rglob("*.py"))
    if (count := len(PROMPT.findall(path.read_text("utf-8"))))
}


def test_there_are_examples():
    assert EXAMPLES


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name):
    results = doctest.testmod(importlib.import_module(name), verbose=False)
    assert results.failed == 0
    assert results.attempted == EXAMPLES[name], "a decorator may hide a docstring from doctest"
