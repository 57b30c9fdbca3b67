"""The factors of a formula: columns, and arithmetic or listed functions of them.

Python's parser gives a factor's tree, which `evaluation` walks. Nothing is compiled or run, and
only the kinds of node that `_Checked` lists are accepted.
"""

import ast
import dataclasses
import difflib
import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ipjax.everyday.formulas import functions

NAME_CHARACTER = r"""[^-+*/:^~|&()\[\]{},;=<>!%'"`\s]"""
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(
    rf"""(?P<quoted>`[^`]*`)|(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
    rf"|(?P<number>{_NUMBER}(?!{NAME_CHARACTER}))|(?P<name>{NAME_CHARACTER}+)"
    r"|(?P<symbol>%in%|%%|\*\*|//|[=!<>]=|\S)"
)
# As in R, comparisons come before &, | and !. Python gives that order only to its words.
_FROM_R = {"^": "**", "%%": "%", "&": "and", "|": "or", "!": "not"}
_INSTEAD = {
    "offset": "subtract an offset from the response, as in 'y - x ~ z'",
    "Error": "for repeated measures, put C(subject) in both models",
    "s": "for a spline, write bs(x, df=4) or cr(x, df=4)",
    "ns": "for a natural spline, write cr(x, df=4)",
    "ln": "the natural logarithm is log",
    "ifelse": "write where(condition, a, b)",
}


class Token(NamedTuple):
    kind: str  # quoted, text, number, name or symbol
    text: str
    start: int
    end: int


def tokens_of(text: str) -> list[Token]:
    return [Token(str(found.lastgroup), found[0], *found.span()) for found in _TOKEN.finditer(text)]


def quoted(column: str) -> str:
    """A column's name as a formula must spell it."""
    found = _TOKEN.fullmatch(column)
    return column if found and found.lastgroup == "name" and column != "." else f"`{column}`"


def _unquoted(name: str) -> str:
    return name[1:-1] if name.startswith("`") else name


def column_node(column: str, spelled: str) -> ast.Name:
    """A column in a tree. Any other name there is a constant, a function or a kind of contrasts."""
    node = ast.Name(spelled)
    node.column = column  # type: ignore[attr-defined]
    return node


def column_of(node: ast.AST) -> str | None:
    return getattr(node, "column", None)


@dataclasses.dataclass(frozen=True)
class Factor:
    """Two factors are equal if they differ only in spacing or quoting."""

    key: str
    label: str = dataclasses.field(compare=False)  # in the names of coefficients
    written: str = dataclasses.field(compare=False)
    columns: tuple[str, ...] = dataclasses.field(compare=False)
    tree: ast.expr = dataclasses.field(compare=False)

    @classmethod
    def of_column(cls, column: str) -> "Factor":
        name = quoted(column)
        label = "`Intercept`" if column == "Intercept" else column
        return cls(name, label, name, (column,), column_node(column, name))


def require_column(column: str, names: Collection[str]) -> str:
    if column not in names:
        close = difflib.get_close_matches(column.casefold(), [name.casefold() for name in names], 1)
        guess = "".join(f"; did you mean {quoted(name)}?" for name in names if [name.casefold()] == close)
        listing = ", ".join(map(repr, list(names)[:30])) + ", ..." * (len(names) > 30)
        raise ValueError(f"the column {column!r} is not in the table; the columns are {listing}{guess}")
    return column


class _Checked(ast.NodeTransformer):
    """Puts the names back into a tree that was parsed without them, and refuses all but arithmetic."""

    allowed = (
        ast.Constant,
        ast.BinOp,
        ast.UnaryOp,
        ast.Compare,
        ast.List,
        ast.Tuple,
        ast.Dict,
        ast.Load,
        *functions.OPERATORS,
    )

    def __init__(self, words: dict[str, str], names: Collection[str]) -> None:
        self.words, self.names, self.columns = words, names, dict[str, None]()

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, self.allowed) or None in getattr(node, "keys", ()):
            raise ValueError("a formula may hold only columns, numbers, arithmetic and the listed functions")
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            raise ValueError("join comparisons with &, as in (x > 1) & (x < 5)")
        return super().generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return functools.reduce(lambda left, right: ast.BinOp(left, operator, right), map(self.visit, node.values))

    def visit_Not(self, node: ast.Not) -> ast.Invert:
        return ast.Invert()

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        bare = node.left.col_offset == node.col_offset  # or a parenthesis would come first
        if isinstance(node.op, ast.Mod) and bare and isinstance(getattr(node.left, "op", None), ast.Mult | ast.Div):
            raise ValueError("R and Python read a * b %% c differently; write (a * b) %% c or a * (b %% c)")
        return self.generic_visit(node)

    def column(self, column: str, spelled: str | None = None) -> ast.Name:
        self.columns[require_column(column, self.names)] = None
        return column_node(column, spelled or quoted(column))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        word = self.words[node.id]
        if word not in self.names and word in functions.CONSTANTS.keys() | functions.CONTRASTS.keys():
            return ast.Name(word)
        return self.column(_unquoted(word))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if not isinstance(node.func, ast.Name):
            raise ValueError("a formula may call only the listed functions; a product needs *")
        name = self.words[node.func.id]
        arguments = [self.visit(argument) for argument in node.args]
        owner, _, method = name.rpartition(".")
        if name == "Q" and len(arguments) == 1 and isinstance(arguments[0], ast.Constant):
            column = str(arguments[0].value)
            return self.column(column, f"Q({column!r})")
        if name not in functions.FUNCTIONS and owner in self.names and method in functions.METHODS:
            name, arguments = functions.METHODS[method], [self.column(owner), *arguments]
        if name not in functions.FUNCTIONS:
            advice = _INSTEAD.get(name, "the functions include C, I, log, sqrt, scale, poly and bs (docs/formulas.md)")
            raise ValueError(f"{name}() is not a function that a formula may call; {advice}")
        for keyword in node.keywords:
            keyword.arg, keyword.value = self.words.get(str(keyword.arg), "_"), self.visit(keyword.value)
            if keyword.arg.startswith("_"):
                raise ValueError(f"{name}() has no such argument")
        return ast.Call(ast.Name(name), arguments, node.keywords)


def read_factor(text: str, tokens: Sequence[Token], names: Collection[str]) -> Factor:
    """The factor that these tokens of `text` spell. `names` are the table's columns."""
    if len(tokens) == 1 and tokens[0].kind in ("name", "quoted"):
        return Factor.of_column(require_column(_unquoted(tokens[0].text), names))
    written = text[tokens[0].start : tokens[-1].end]
    if tokens[0].text == "{" and tokens[-1].text == "}":  # another way to write I()
        tokens = tokens[1:-1]
    # Python would misread Air.Flow or class, so it parses the factor with a stand-in for each name.
    words = {f"_{i}": token.text for i, token in enumerate(tokens) if token.kind in ("name", "quoted")}
    source = " ".join(
        f"_{i}" if f"_{i}" in words else _FROM_R.get(token.text, token.text) for i, token in enumerate(tokens)
    )
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, MemoryError):
        raise ValueError(f"{written} is not valid arithmetic") from None
    checked = _Checked(words, names)
    tree = checked.visit(tree)
    if not checked.columns:
        raise ValueError(f"{written} uses no column")
    label = ast.unparse(tree)
    if isinstance(tree, ast.Name):
        plain = Factor.of_column(*checked.columns)
        return dataclasses.replace(plain, label=label, written=written) if label != plain.key else plain
    return Factor(label, label, written, tuple(checked.columns), tree)
