"""The rows below a header, and the statistics that a row among them may name or hold."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Callable

import numpy as np

from ipjax.numerals import MISSING_NUMBERS, is_numeral
from ipjax.tables.rows import SAMPLE_ROWS, Row

_WORDS = {
    "sum": r"(?:grand |sub-? ?)?totals?|sum|σ|∑|gesamt|(?:gesamt)?summe|insgesamt|totale|totaal|totalt|suma|soma|somme|"
    r"summa|razem|gesamtergebnis|toplam|celkem|összesen|yhteensä|i alt|jumlah|ukupno|σύνολο|"
    r"итого|всего|合计|合計|总计|합계",
    "mean": r"means?|averages?|avg|mittelwert|durchschnitt|moyenne|promedio|média|gemiddelde|medelvärde|gennemsnit|"
    r"gjennomsnitt|keskiarvo|średnia|průměr|átlag|ortalama|rata-rata|среднее|平均值?|평균",
    "sd": r"s\.?d|st(?:an)?d(?:ard)?\.? ?dev(?:iation)?|stdev\.s|std|standardabweichung|[ée]cart[- ]type",
    "se": r"s\.?e\.?m?|st(?:an)?d(?:ard)?\.? ?err(?:or)?",
    "variance": r"var(?:iance)?",
    "median": "median",
    "min": "min(?:imum)?",
    "max": "max(?:imum)?",
    "n": "n|count",
    "overall": "overall|all|media",
    "other": "range|cv|iqr",
}
_LABEL = re.compile(
    "|".join(rf"(?P<{name}>{words})" for name, words in _WORDS.items()).join([r"(?:.*\s)??\W*(?:", r")(?:\W.*)?"]),
    re.IGNORECASE,
)
_TOTAL_OR_MEAN = re.compile(rf" (?:{_WORDS['sum']}|{_WORDS['mean']}|overall)(?= )")
Span = tuple[float, float]  # the lines between two, which are not included
EVERYWHERE, NOWHERE = (0, np.inf), (0, 0)


def summary_words(words: str) -> list[str]:
    """The words such as total or mean in lower-case text."""
    return [word.strip() for word in _TOTAL_OR_MEAN.findall(f" {words} ")]


def statistic_named(cell: str) -> str | None:
    """Other words may come before Total or Mean, as in "North total"."""
    match = _LABEL.fullmatch(cell) if len(cell) < 50 and cell not in MISSING_NUMBERS else None  # n/a is not n
    if match is None or match.lastgroup is None or re.match(r"(?:above|below|on|low|high) ", cell, re.IGNORECASE):
        return None
    qualified = re.search(r"\w", cell[: match.start(match.lastgroup)])
    return None if qualified and match.lastgroup not in ("sum", "mean") else match.lastgroup


def decimals_of(cell: str) -> int:
    match = re.search(r"[.,](\d+)\D*$", cell)
    return len(match[1]) if match else 0


def _statistics(values: np.ndarray) -> dict[str, list[float]]:
    n = len(values)
    with np.errstate(all="ignore"):
        sds = [values.std(ddof=1), values.std()]
        return {
            "sum": [values.sum()],
            "mean": [values.mean()],
            "sd": sds,
            "se": [sd / n**0.5 for sd in sds],
            "variance": [sd**2 for sd in sds],
            "median": [float(np.median(values))],
            "min": [values.min()],
            "max": [values.max()],
            "n": [n],
        }


@dataclasses.dataclass
class Body:
    """The rows below the header. Of a long file these are its ends and excerpts, and `values` supplies the rest."""

    rows: list[Row]
    header: Row
    numeric: list[int]  # the positions of columns of numbers
    values: Callable[[int, list[Row], Span], np.ndarray]  # a column's numbers in rows and a span of the middle

    def __post_init__(self) -> None:
        gaps = [row.lines_before(later) for row, later in itertools.pairwise(self.rows[:SAMPLE_ROWS])]
        self._usual_gap = statistics.median_low(gaps or [0])

    def is_set_off(self, index: int) -> bool:
        return index > 0 and self.rows[index - 1].lines_before(self.rows[index]) > self._usual_gap

    def numbered(self, row: Row) -> list[int]:
        return [position for position in self.numeric if is_numeral(row.cell(position))]

    def matches(self, row: Row, position: int, others: list[Row], span: Span, rounded: bool = False) -> set[str]:
        """The statistics of the other rows that a cell equals, to the digits that it shows.

        A long file's middle adds its lines in `span`. `rounded` allows for a sum of values that hide some digits.
        """
        known, own = self.values(position, others, span), self.values(position, [row], NOWHERE)
        if len(known) < 2 or not len(own):
            return set()
        decimals = decimals_of(row.cells[position])
        tolerance = 0.5001 * 10.0**-decimals + 1e-12 * abs(own[0])
        slack = {"sum": 1 + len(known) ** 0.5} if rounded and decimals else {}
        return {
            name
            for name, results in _statistics(known).items()
            if any(abs(result - own[0]) <= tolerance * slack.get(name, 1) for result in results)
        }
