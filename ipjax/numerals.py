"""Numbers and dates as people write them: 1.234,5 or 15% or ($3.50), and 2024-01-31 or 31/01/2024."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MISSING_LABELS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"})
MISSING_NUMBERS = MISSING_LABELS | {"na", "n.a.", "N.A.", "NAN", "NaT", "null", "None", ".", "-", "–", "—"}

_SPACES = " \u00a0\u2009\u202f"
_CURRENCY = r"(?:[A-Z]{0,2}\$|[¢£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY|kr\.?|zł|Kč|円|元)"
_NUMERAL = re.compile(
    rf"""(?P<bracket>\()? (?P<sign>[-+−–])? (?:(?P<before>{_CURRENCY})\s?)?
    (?(sign)|(?(bracket)|(?:[-+−–]|(?P<inner>\())?))
    (?P<digits>[.,]?[0-9](?:[0-9.,]|['’{_SPACES}](?=[0-9]{{3}}))*) (?:[eE][-+−]?[0-9]+)?
    (?(before)|(?:\s?(?P<after>%|{_CURRENCY}))?) (?(bracket)\)) (?(inner)\))
    (?P<minus>(?<=[0-9])-)?""",
    re.VERBOSE,
)
# By decimal mark. Thousands come in threes or, in India, in twos and a last three.
_FORMS = {
    decimal: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}'’{_SPACES}]\d{{3}})+|[1-9]\d?(?:,\d\d)+[{other}]\d{{3}})(?:[{decimal}]\d*)?"
    )
    for decimal, other in ((".", ","), (",", "."))
}
_INFINITY = re.compile(r"[-+−]?(?:inf|infinity|∞)", re.IGNORECASE)
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－＋％", "0123456789.,-+%")
_DIGITS_AS_NINES = str.maketrans("012345678", "9" * 9)


class Misfit(ValueError):
    """One of the texts cannot be read. The caller knows where it came from, and says so."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


class Ambiguous(Misfit):
    """The texts can be read in two ways."""


class Quantities(NamedTuple):
    values: np.ndarray
    unit: str | None = None
    decimal: str | None = None  # the mark, if it was given or the texts show it


def decimal_marks(text: str) -> list[str]:
    """The decimal marks with which a text is a number: none, one or both."""
    match = _NUMERAL.fullmatch(text if text.isascii() else text.translate(_FULL_WIDTH))
    return [mark for mark, form in _FORMS.items() if match and form.fullmatch(match["digits"])]


def is_numeral(text: str) -> bool:
    return bool(decimal_marks(text) or _INFINITY.fullmatch(text))


def _shapes(texts: Sequence[str]) -> dict[str, int]:
    """Each way in which the texts are written, with its first index. Millions of numbers have only a few."""
    joined = re.sub(r"0(?<![0-9.,]0)", "\1", "\0".join(texts))  # a leading zero shows that 0,123 has no thousands
    shapes = joined.translate(_DIGITS_AS_NINES).replace("\1", "0").split("\0")
    first = dict(zip(reversed(shapes), range(len(shapes) - 1, -1, -1), strict=True))
    return dict(sorted(first.items(), key=lambda item: item[1]))


def _decimal_mark(digits: dict[int, str], decimal: str | None, likely: str | None) -> str | None:
    marks = [decimal] if decimal else [".", ","]
    for index, text in digits.items():
        fitting = [mark for mark in marks if _FORMS[mark].fullmatch(text)]
        if not fitting:
            raise Misfit(index, f"does not fit the decimal mark {marks[0]!r}; fix it or set --decimal")
        marks = fitting
    marked = {index: text for index, text in digits.items() if "," in text or "." in text}
    if len(marks) == 1 or not marked:
        return marks[0] if len(marks) == 1 else None
    index, text = next(iter(marked.items()))
    mark = "," if "," in text else "."
    if mark == likely:
        return mark
    raise Ambiguous(index, f"is ambiguous, as {mark!r} may mark decimals or thousands; give --decimal , or --decimal .")


def read_numbers(texts: Sequence[str], decimal: str | None = None, likely: str | None = ".") -> Quantities:
    """Read stripped texts as float64, with NaN for a missing value. A percentage keeps its number: 15% is 15.

    Unless it is given, the decimal mark is the one that fits every text. Where both do, as in 1,234 alone, the mark
    that is written must be the `likely` one. Raises `Misfit` for a text that is no number, or is ambiguous.
    """
    if not len(texts):
        return Quantities(np.empty(0))
    texts = [
        "" if text in MISSING_NUMBERS else text if text.isascii() else text.translate(_FULL_WIDTH) for text in texts
    ]
    found = {}
    for shape, index in _shapes(texts).items():
        if (match := _NUMERAL.fullmatch(shape)) and is_numeral(shape):
            found[index] = match
        elif shape:
            fault = "is infinite" if _INFINITY.fullmatch(shape) else "is not a number"
            raise Misfit(index, f"{fault}; correct it or write NA")
    units = {index: match["before"] or match["after"] for index, match in found.items()}
    unit, example = next(((unit, texts[index]) for index, unit in units.items() if unit), (None, ""))
    for index, other in units.items():
        # Beside percentages, a bare 0.2 may be 0.2% or 20%.
        if other != unit and (other or (unit == "%" and found[index][0] != "0")):
            raise Misfit(index, f"is not in {unit}, as {example!r} is; write them all in one unit")
    given = decimal
    if any(match["after"] in ("€", "EUR", "kr", "kr.", "zł", "Kč") for match in found.values()):
        likely = None  # those who write 1.234 € mostly mean thousands
    try:
        decimal = _decimal_mark({index: match["digits"] for index, match in found.items()}, decimal, likely)
    except Ambiguous:
        if unit not in ("$", "US$", "£", "¥") or any("." in match["digits"] for match in found.values()):
            raise
        decimal = "."  # no price in these currencies has three decimals after a comma
    joined = "\0".join(texts).replace(unit, "") if unit else "\0".join(texts)
    dropped = ",.)'’" + _SPACES
    plain = joined.translate(dict.fromkeys(map(ord, dropped)) | str.maketrans("(−–" + (decimal or "."), "---."))
    if any(match["minus"] for match in found.values()):  # 5- is how ledgers write -5
        plain = re.sub(r"([^\0]+)-(?=\0|$)", r"-\1", plain)
    values = np.array([text or "nan" for text in plain.replace("--", "-").replace("-+", "-").split("\0")], float)
    if np.isinf(values).any():
        raise Misfit(int(np.isinf(values).argmax()), "is infinite; correct it or write NA")
    if decimal and not given and unit in (None, "%"):
        _refuse_mixed_marks({index: match["digits"] for index, match in found.items()}, decimal, values)
    return Quantities(values, unit, decimal)


def _refuse_mixed_marks(digits: dict[int, str], decimal: str, values: np.ndarray) -> None:
    """Beside 1,5 the point in 3.456 may well be a decimal one too, unless the other numbers are large."""
    other = "." if decimal == "," else ","
    grouped = [index for index, text in digits.items() if other in text]
    if grouped and all(_FORMS[other].fullmatch(digits[index]) for index in grouped):
        small = np.abs(values[np.abs(values) < 1000])
        if len(small) and np.median(small) < 100:
            problem = f"is ambiguous, as other values mark decimals with {decimal!r}; write them all with one mark"
            raise Misfit(grouped[0], f"{problem} or, if {other!r} marks thousands, give --decimal {decimal}")


_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(?: \d{{4}}(?P<mark>[-/.])\d\d?(?P=mark)\d\d? | \d{{4}}-(?:0[1-9]|1[0-2])
    | (?P<first>\d\d?)(?P<between>[-/.])(?P<second>\d\d?)(?P=between)(?:\d\d){{1,2}}
    | \d\d?[-\ ]{_MONTH}[-\ ](?:\d\d){{1,2}} | {_MONTH}\ (?:\d\d?,?\ )?\d{{4}} )
    (?:[T\ ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\ ?[AP]M)?(?:Z|\ UTC|\ ?[-+]\d\d:?\d\d)?)?""",
    re.VERBOSE | re.IGNORECASE,
)


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def is_clock_time(text: str) -> bool:
    """Or a duration. Only with seconds, as 1:10 may be a ratio, or minutes and seconds."""
    return re.fullmatch(r"\d+:[0-5]\d:[0-5]\d(?:\.\d+)?", text) is not None


def _day_comes_first(texts: Sequence[str]) -> bool:
    matches = {index: match for index, text in enumerate(texts) if (match := _DATE.fullmatch(text)) and match["first"]}
    day_first = [index for index, match in matches.items() if int(match["first"]) > 12 or match["between"] == "."]
    month_first = [index for index, match in matches.items() if int(match["second"]) > 12]
    if matches and bool(day_first) == bool(month_first):
        problem = "is ambiguous, as the day or the month may come first; write the dates as YYYY-MM-DD"
        raise Ambiguous(min(month_first or matches), problem)
    return bool(day_first)


def read_dates(texts: Sequence[str]) -> np.ndarray:
    """Read stripped texts as datetime64, with NaT for a missing value. Raises `Misfit`, as `read_numbers` does."""
    import pandas as pd

    texts = ["" if text in MISSING_NUMBERS else text for text in texts]
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).tz_localize(None).to_numpy("M8[us]")
    others = [int(index) for index in np.flatnonzero(np.isnat(dates)) if texts[index]]
    if others:
        day_first, dates = _day_comes_first(texts), dates.copy()
        for index in others:
            match = _DATE.fullmatch(texts[index])
            order = day_first and bool(match and match["first"])
            date = pd.to_datetime(texts[index], format="mixed", dayfirst=order, errors="coerce", utc=True)
            if not match or date is pd.NaT:
                raise Misfit(index, "is not a date; correct it or write NA")
            dates[index] = date.tz_localize(None).to_datetime64()
    return dates
