"""One expression of a formula, such as `age` or `np.log(dose + 1)`, as a syntax tree."""

import ast
import copy
import functools
import keyword
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

# Anything but space and ASCII punctuation, for Python's identifiers leave out `m²` and `1st`.
LETTER = r"[^\s!-/:-@\[-^`{-~]"
NUMBER = rf"(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?!{LETTER}|\.)"
QUOTED = r"""`[^`]*`|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(
    rf"(?P<quoted>(?:[rR](?=['\"]))?(?:{QUOTED}))|{NUMBER}|(?<=[)\]`])(?:\s*\.{LETTER}+)+"
    rf"|(?P<word>\.?{LETTER}+(?:\.{LETTER}*)*)(?P<argument>\s*=(?!=))?|\^"
)
_CONSTANTS = ("True", "False", "None")
_IN_EXPRESSIONS = ("and", "else", "for", "if", "in", "is", "lambda", "not", "or")


class Reference(NamedTuple):
    """A name with the attributes that follow it: `np.log` is `("np", "log")`."""

    path: tuple[str, ...]
    node: ast.expr
    parent: ast.AST | None

    @property
    def name(self) -> str:
        return ast.unparse(self.node) if self.is_quoted else ".".join(self.path)

    @property
    def is_quoted(self) -> bool:
        """Whether it starts with `Q("name")`, which is never a module."""
        return len(self.path) > 1 and any(isinstance(n, ast.Call) for n in ast.walk(self.node))

    @property
    def is_function(self) -> bool:
        """Whether it is a bare name that is called. A method's root may be a column."""
        return len(self.path) == 1 and getattr(self.parent, "func", None) is self.node


@dataclass(frozen=True)
class Code:
    """Two are equal if they differ only in spacing or quoting."""

    text: str  # what parses to `tree`
    tree: ast.expr = field(compare=False, repr=False)  # its names may be any text

    @classmethod
    def of(cls, tree: ast.expr) -> "Code":
        if isinstance(tree, ast.Name):
            return cls(spell(tree.id), tree)
        shown = copy.deepcopy(tree)
        for node in ast.walk(shown):
            if isinstance(node, ast.Name):
                node.id = spell(node.id)
        return cls(ast.unparse(shown), tree)

    @property
    def name(self) -> str | None:
        """If it is only a name."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @property
    def label(self) -> str:
        return self.text if self.name is None else self.name

    @functools.cached_property
    def references(self) -> list[Reference]:
        """In the order of the text, without the arguments of lambdas and comprehensions."""
        return list(_references(self.tree, None, frozenset()))


def parse_code(text: str, columns: Collection[str]) -> Code:
    """Python, but that any column is a name, and `^` is a power."""
    names: dict[str, str] = {}

    def stand_in(name: str) -> str:
        # Python would refuse some names, and change others, such as the micro sign to a Greek mu.
        plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        return name if plain else names.setdefault(name, f"_odd_{len(names)}_")

    def replace(token: re.Match[str]) -> str:
        word = token["word"]
        if token[0] in ("`np`", "`pd`") and text.startswith(".", token.end()):
            return f" Q({token[0][1:-1]!r})"
        if token[0].startswith("`"):
            return f" {stand_in(token[0][1:-1])}"
        if word is None or token["argument"] or word in _CONSTANTS:
            return "**" if token[0] == "^" else token[0]
        if word in _IN_EXPRESSIONS and word not in columns:
            return word
        name = word
        while name not in columns and "." in name:  # R's names have dots
            name = name.rpartition(".")[0]
        if name in ("as", "is"):  # R's `as.factor` and `is.na`
            name = word
        return stand_in(name) + word[len(name) :] if name else word

    try:
        tree = ast.parse(f"({_TOKEN.sub(replace, text)}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"Cannot read {text.strip()!r}. {syntax_advice(text, columns)}") from None
    real = {stand_in: name for name, stand_in in names.items()}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = real.get(node.id, node.id)
        elif isinstance(node, ast.Compare) and _lacks_brackets(node):
            raise ValueError(
                f"In {text.strip()!r}, `&` or `|` would be applied before the comparison. "
                "Put each comparison in brackets: `(a > 1) & (b < 2)`."
            )
    return Code.of(tree)


def spell(name: str) -> str:
    """A column's name as a formula has it."""
    parts = name.split(".")
    if all(part.isidentifier() for part in parts) and not keyword.iskeyword(name):
        return name
    return f"Q({name!r})" if "`" in name else f"`{name}`"


def syntax_advice(text: str, columns: Iterable[str]) -> str:
    if advice := quoting_advice(text, columns):
        return advice
    if "%in%" in text:
        return "For R's `x %in% c(1, 2)`, write `x.isin([1, 2])`."
    if re.search(r"%/?%", text):
        return "For R's `%%` and `%/%`, write `%` and `//`, inside `I()`."
    if re.search(r"!(?!=)|&&|\|\|", text):
        return "For R's `!`, `&&` and `||`, write `~`, `&` and `|`, inside `I()`."
    return (
        "Check its brackets and operators. Arithmetic and comparisons go inside `I()`, and a name "
        "with spaces or signs goes in backticks."
    )


def quoting_advice(text: str, columns: Iterable[str]) -> str:
    """If `text` has a column's name that needs backticks and lacks them."""
    bare = re.sub(r"`[^`]*`", " ", text)
    odd = [name for name in columns if name.strip() and name in bare and spell(name) != name]
    return f"Write the column {max(odd, key=len)!r} as {spell(max(odd, key=len))}." if odd else ""


def _lacks_brackets(node: ast.Compare) -> bool:
    first, *middle, last = node.left, *node.comparators
    bare = [first] * (first.col_offset == node.col_offset) + middle
    bare += [last] * (last.end_col_offset == node.end_col_offset)
    return any(isinstance(x, ast.BinOp) and isinstance(x.op, ast.BitAnd | ast.BitOr) for x in bare)


def _references(node: ast.AST, parent: ast.AST | None, local: frozenset) -> Iterator[Reference]:
    if isinstance(node, ast.expr) and (path := _path(node)):
        if path[0] not in local:
            yield Reference(path, node, parent)
        return
    if isinstance(node, ast.Lambda):
        local |= {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
    for loop in getattr(node, "generators", ()):
        local |= {name.id for name in ast.walk(loop.target) if isinstance(name, ast.Name)}
    for child in ast.iter_child_nodes(node):
        yield from _references(child, node, local)


def _path(node: ast.expr) -> tuple[str, ...]:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return (name,)
        case ast.Attribute(value, attribute) if root := _path(value):
            return (*root, attribute)
    return ()
