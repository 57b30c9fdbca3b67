"""A formula's text, read as a response and a list of terms, in Wilkinson and Rogers's notation.

From loosest to tightest the operators are + and -; *, / and %in%; the colon; and ^ or **. Each acts
on sets of terms. Where that would silently drop what arithmetic would keep, as in x^2, the formula
is refused.
"""

import dataclasses
import functools
import re
from collections.abc import Iterable

from ipjax.everyday.formulas.factors import NAME_CHARACTER, Factor, Token, quoted, read_factor, tokens_of

Term = tuple[Factor, ...]  # a product of factors; the empty one is the intercept
Terms = dict[frozenset[Factor], Term]  # an ordered set, in which a:b and b:a are one term

MOST_TERMS = 20_000  # above all the pairs of 199 columns, and still quick to reach
_CLOSING = {"(": ")", "{": "}", "[": "]"}


@dataclasses.dataclass(frozen=True)
class Formula:
    text: str
    response: Factor | None
    terms: tuple[Term, ...]  # the intercept, if there is one, then main effects, then interactions
    mentioned: frozenset[str]  # the columns that it names, those that it removes included
    nested: tuple[tuple[Factor, Factor], ...]  # each a/b, which a user may have meant as a ratio


def spelling(term: Term) -> str:
    """A term as the formula spells it."""
    return ":".join(factor.written for factor in term) or "1"


def _set_of(terms: Iterable[Term]) -> Terms:
    found: Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        if len(found) > MOST_TERMS:
            raise ValueError(f"it has more than {MOST_TERMS:,} terms")
    return found


def _sum(*sets: Terms) -> Terms:
    return _set_of(term for terms in sets for term in terms.values())


def _product(left: Terms, right: Terms) -> Terms:
    return _set_of(first + second for first in left.values() for second in right.values())


def _lone(terms: Terms) -> Term:
    """The only term of a set, or nothing."""
    return next(iter(terms.values())) if len(terms) == 1 else ()


def _inside(terms: Terms, outer: Terms) -> Terms:
    return _product(_set_of([sum(outer.values(), ())]), terms)


class _Reader:
    """Recursive descent over the right side of a formula: one method for each level of operators."""

    def __init__(self, text: str, tokens: list[Token], names: dict[str, None], taken: set[str]) -> None:
        self.text, self.tokens, self.names = text, tokens, names
        self.taken = taken  # the columns that a dot leaves out
        self.place, self.intercept = 0, True
        self.mentioned: set[str] = set()
        self.nested: list[tuple[Factor, Factor]] = []

    def _next(self) -> str:
        return self.tokens[self.place].text if self.place < len(self.tokens) else ""

    def _take(self, *symbols: str) -> str:
        found = self._next() if self._next() in symbols else ""
        self.place += bool(found)
        return found

    def _unexpected(self) -> ValueError:
        if self._next() == "|":
            subject = "".join(token.text for token in self.tokens[self.place + 1 :] if token.text != "|").split(")")[0]
            return ValueError(
                f"random effects are not supported; for repeated measures, put C({subject}) in both models"
            )
        if not self._next():
            return ValueError("it ends too soon")
        arithmetic = "; arithmetic and comparisons go inside I()" * (self._next()[0] in "<>=!%&/")
        return ValueError(
            f"{self._next()!r} is unexpected at character {self.tokens[self.place].start + 1}{arithmetic}"
        )

    def whole(self) -> list[Term]:
        terms = self._sum()
        if self._next():
            raise self._unexpected()
        return [()] * self.intercept + sorted(filter(None, terms.values()), key=len)

    def _sum(self) -> Terms:
        terms: Terms = {}
        while True:
            removed = False
            while sign := self._take("+", "-"):
                removed ^= sign == "-"
            if self._take("0"):
                self.intercept = removed
            else:
                operand = self._crossing()
                if frozenset() in operand:
                    self.intercept = not removed
                if removed:
                    self._require_present(operand, terms)
                    terms = {key: term for key, term in terms.items() if key not in operand}
                else:
                    terms.update({key: term for key, term in operand.items() if key not in terms})
            if self._next() not in ("+", "-"):
                return _sum(terms)

    def _require_present(self, removed: Terms, terms: Terms) -> None:
        columns = {column for term in removed.values() for factor in term for column in factor.columns}
        if not columns <= self.taken and not removed.keys() & terms.keys():
            name = " + ".join(map(spelling, removed.values()))
            raise ValueError(f"it removes {name}, which is not among the terms before it; a difference is I(a - b)")

    def _crossing(self) -> Terms:
        left = self._interaction()
        while operator := self._take("*", "/", "%in%"):
            right = self._interaction()
            self._refuse_repeat(left, right)
            if operator == "*":
                left = _sum(left, right, _product(left, right))
                continue
            outer, inner = (left, right) if operator == "/" else (right, left)
            if frozenset() in outer.keys() | inner.keys():
                raise ValueError(f"{operator} nests terms; a reciprocal is I(1 / x)")
            if len(_lone(outer)) == len(_lone(inner)) == 1:
                self.nested.append((*_lone(outer), *_lone(inner)))  # type: ignore[arg-type]
            left = _sum(outer, _inside(inner, outer))
        return left

    def _interaction(self) -> Terms:
        left = self._power()
        while self._take(":"):
            right = self._power()
            self._refuse_repeat(left, right)
            left = _product(left, right)
        return left

    def _refuse_repeat(self, left: Terms, right: Terms) -> None:
        for factor in set(_lone(left)) & set(_lone(right)):
            raise ValueError(
                f"crossing {factor.written} with itself adds nothing; its square is I({factor.written}**2)"
            )

    def _power(self) -> Terms:
        base = self._operand()
        while self._take("^", "**"):
            exponent = self._take("-") + self._next()
            self.place += 1
            if term := _lone(base):
                written = "*".join(factor.written for factor in term)
                power = f"I({f'({written})' if term[1:] else written}**{exponent if exponent != '(' else 2})"
                raise ValueError(f"here ^ and ** cross terms, so {spelling(term)} gains no power; write {power}")
            if not exponent.isdecimal() or not int(exponent):
                raise ValueError("terms can be crossed only a whole number of times; a power is I((a + b)**0.5)")
            crossed = base
            for _ in range(min(int(exponent), len(base)) - 1):
                crossed = _sum(crossed, _product(crossed, base))
            base = crossed
        return base

    def _operand(self) -> Terms:
        if self._take("("):
            terms = self._sum()
            if not self._take(")"):
                raise self._unexpected()
            return terms
        if self._take("1"):
            return _set_of([()])
        if self._take("."):
            return _set_of((Factor.of_column(name),) for name in self.names if name not in self.taken)
        start, kind = self.place, self.tokens[self.place].kind if self._next() else ""
        if kind == "number":
            raise ValueError(f"the number {self._next()} is not a term; arithmetic goes inside I(), as in I(2 * x)")
        if kind == "text":
            raise ValueError(f"{self._next()} is text; a column's name takes backticks: `{self._next()[1:-1]}`")
        if kind not in ("name", "quoted") and self._next() != "{":
            raise self._unexpected()
        self.place += kind != "symbol"
        if self._next() == "(" or kind == "symbol":
            self._skip_brackets()
        factor = read_factor(self.text, self.tokens[start : self.place], self.names)
        self.mentioned.update(factor.columns)
        return _set_of([(factor,)])

    def _skip_brackets(self) -> None:
        depth = 0
        while self._next():
            depth += (self._next() in _CLOSING) - (self._next() in _CLOSING.values())
            self.place += 1
            if not depth:
                return
        raise ValueError("a bracket is not closed")


def _read(text: str, names: dict[str, None], taken: set[str], two_sided: bool) -> Formula:
    tokens = tokens_of(text)
    tilde = next((i for i, token in enumerate(tokens) if token.text == "~"), -1)
    if two_sided and tilde < 1:
        raise ValueError("it must have the form 'response ~ terms'")
    # As in R, the left side is arithmetic: 'after - before ~ x' models the change.
    response = read_factor(text, tokens[:tilde], names) if tilde > 0 else None
    in_response = set(response.columns if response else ())
    reader = _Reader(text, tokens[tilde + 1 :], names, taken | in_response)
    terms = reader.whole()
    if response and any(response in term for term in terms):
        raise ValueError(f"the response {response.written} is also among the terms")
    return Formula(text, response, tuple(terms), frozenset(reader.mentioned | in_response), tuple(reader.nested))


def _unquoted_names(text: str, names: Iterable[str]) -> list[str]:
    """The columns that need backticks and stand in the text without them, longest first."""
    bare = "".join(
        text[last.end : token.start] + ("`" if token.kind in ("quoted", "text") else token.text)
        for last, token in zip([Token("", "", 0, 0), *tokens_of(text)], tokens_of(text), strict=False)
    )
    awkward = (name for name in names if name.strip(". ") and name in bare and quoted(name) != name)
    found = (
        name for name in awkward if re.search(rf"(?<!{NAME_CHARACTER}){re.escape(name)}(?!{NAME_CHARACTER})", bare)
    )
    return sorted(found, key=len, reverse=True)


@functools.lru_cache(64)
def _parse(text: str, names: tuple[str, ...], taken: tuple[str, ...], two_sided: bool) -> Formula:
    unquoted = _unquoted_names(text, names)
    try:
        formula = _read(text, dict.fromkeys(names), set(taken), two_sided)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        hint = f"the column {unquoted[0]!r} needs backticks: `{unquoted[0]}`. Without them, " if unquoted else ""
        raise ValueError(f"cannot read the formula {text!r}: {hint}{cause}") from None
    # A name such as IL-1 reads without a fault when the table also has IL.
    for name in unquoted:
        if re.search(r"[-+*/:^]", re.sub(r"\(.*\)", "", name)):
            raise ValueError(
                f"the formula {text!r} is ambiguous: write `{name}` for the column of that name, "
                "or space the operator differently"
            )
    return formula


def parse(text: str, names: Iterable[str], *, taken: Iterable[str] = (), two_sided: bool = True) -> Formula:
    """Read a formula against a table's column names. Recent formulas are remembered.

    A dot stands for every column but those of the response and those in `taken`. Unless `two_sided`,
    the response may be left out.
    """
    if not isinstance(text, str):
        raise TypeError(f"a formula must be text such as 'y ~ x', not a {type(text).__name__}")
    return _parse(text, tuple(names), tuple(taken), two_sided)
