"""Tell observations from the rows that close a table: totals, means and other summaries, and notes.

A label alone proves nothing, as SD is a state and Max is a name. So a row is left out where two cues agree: its
label, its arithmetic, its place after a blank row, or text among a column of numbers. With one strong cue, we ask.
"""

import dataclasses
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable

import numpy as np

from ipjax.numerals import MISSING_NUMBERS, is_numeral
from ipjax.tables.rows import SAMPLE_ROWS, Row, is_text, looks_numeric

_WORDS = {
    "sum": r"(?:grand |sub-? ?)?totals?|sum|σ|∑|gesamt|(?:gesamt)?summe|insgesamt|totale|totaal|totalt|suma|soma|somme|"
    r"summa|razem|итого|всего|合计|合計|总计|합계",
    "mean": r"means?|averages?|avg|mittelwert|durchschnitt|moyenne|promedio|média|gemiddelde|среднее|平均",
    "sd": r"s\.?d|st(?:an)?d(?:ard)?\.? ?dev(?:iation)?|stdev\.s|std|standardabweichung|[ée]cart[- ]type",
    "se": r"s\.?e\.?m?|st(?:an)?d(?:ard)?\.? ?err(?:or)?",
    "variance": r"var(?:iance)?",
    "other": r"median|min(?:imum)?|max(?:imum)?|n|count|range|cv|iqr|overall|all|media",
}
_LABEL = re.compile(
    "|".join(rf"(?P<{name}>{words})" for name, words in _WORDS.items()).join([r"(?:.*\s)??\W*(?:", r")(?:\W.*)?"]),
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"(?:(?:data )?sources?|notes?|n\.?b\.?|quelle|fuente|fonte|remarks?|comments?)\s*:|[*†©]+\s*\w|\(\d+ rows?\b|"
    r"(?:exported|generated|downloaded|printed|created|retrieved|last updated)(?::| on| by| at| from| \d)",
    re.IGNORECASE,
)
_LONGEST_SUMMARY = 10  # rows; a longer block after a blank row is more data


def is_marked_note(row: Row) -> bool:
    """Such as "Source: Darwin, 1876". Commas split a sentence, and may leave a year among the numbers."""
    first, *others = [cell for cell in row.cells if cell]
    return _NOTE.match(first) is not None and (first[0].isalpha() or not any(map(is_numeral, others)))


def _statistic_named(cell: str) -> str | None:
    match = _LABEL.fullmatch(cell) if len(cell) < 50 else None
    if match is None or (
        match.lastgroup not in ("sum", "mean") and re.search(r"\w", cell[: match.start(match.lastgroup or 0)])
    ):
        return None
    return match.lastgroup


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
            "other": [float(np.median(values)), values.min(), values.max(), n, np.ptp(values)],
        }


def _decimals(cell: str) -> int:
    match = re.search(r"[.,](\d+)\D*$", cell)
    return len(match[1]) if match else 0


@dataclasses.dataclass
class Body:
    """The rows below the header. Of a long file these are its ends, and `values` supplies the rest."""

    rows: list[Row]
    header: Row
    numeric: list[int]  # the positions of columns of numbers
    values: Callable[[int, list[Row], bool], np.ndarray]  # a column's numbers in some rows, and in the file's middle

    def __post_init__(self) -> None:
        gaps = [later.line - row.line for row, later in itertools.pairwise(self.rows[:SAMPLE_ROWS])]
        self._usual_gap = statistics.median_low(gaps or [1])

    def is_set_off(self, index: int) -> bool:
        return index > 0 and self.rows[index].line - self.rows[index - 1].line > self._usual_gap

    def numbered(self, row: Row) -> list[int]:
        return [position for position in self.numeric if is_numeral(row.cell(position))]

    def matches(self, row: Row, position: int, others: list[Row], whole: bool = True) -> set[str]:
        """The statistics of the other rows that a cell equals, to the digits that it shows."""
        known, (value, *_) = self.values(position, others, whole), (*self.values(position, [row], False), np.nan)
        if len(known) < 2:
            return set()
        tolerance = 0.5001 * 10.0 ** -_decimals(row.cells[position]) + 1e-12 * abs(value)
        found = _statistics(known).items()
        return {name for name, results in found if any(abs(result - value) <= tolerance for result in results)}


def without_notes(body: Body) -> list[Row]:
    """Prose after the last row of numbers. A lone word there may be a mistyped value, so it needs a blank row above."""
    rows = body.rows
    usual = max((len(row.cells[0].split()) for row in rows[: min(len(rows) // 2 + 1, SAMPLE_ROWS)]), default=0)

    def is_prose(row: Row) -> bool:
        first = next(filter(None, row.cells))
        words = " ".join(row.cells).split() if len(row.cells) != len(body.header.cells) else first.split()
        return is_text(first) and not looks_numeric(first) and (len(words) > max(usual + 1, 2) or ": " in first)

    def is_data(index: int) -> bool:
        row = rows[index]
        apart = body.is_set_off(index) or 0 in body.numeric or any(map(_statistic_named, rows[index - 1].cells))
        return bool(body.numbered(row)) and not (apart and is_prose(row) and not _statistic_named(row.cells[0]))

    last = next((index for index in reversed(range(len(rows))) if is_data(index)), len(rows))
    for index in range(last + 1, len(rows)):
        row = rows[index]
        cells = [cell for cell in row.cells if cell not in MISSING_NUMBERS]
        known = any(cell in other.cells for cell in cells for other in rows[: min(last, SAMPLE_ROWS)])
        after_summary = any(map(_statistic_named, rows[index - 1].cells))
        is_words = bool(cells) and not known and not looks_numeric(cells[0]) and not cells[0].startswith("=(")
        if is_words and (body.is_set_off(index) or after_summary or is_prose(row)):
            return rows[:index]
    return rows


def summaries(body: Body, formulas: set[int]) -> list[Row]:
    """The rows that sum up others. `formulas` are the lines that a workbook computes from their own column."""
    rows = body.rows
    found = {row for row in rows if row.line in formulas} if 2 * len(formulas) < len(rows) else set()
    found |= _labelled_summaries(body)
    rest = dataclasses.replace(body, rows=[row for row in rows if row not in found])
    return sorted(found | _unlabelled_summaries(rest))


def _ask(row: Row, previous: Row) -> ValueError:
    shown = ", ".join(filter(None, row.cells[:6]))
    return ValueError(
        f"line {row.line} ({shown!r}) looks like a summary, not an observation; give --last-line {previous.line} "
        f"to leave it out, or --last-line with the table's last line to keep it"
    )


def _labelled_summaries(body: Body) -> set[Row]:
    """Rows labelled Total, Mean, SD and so on, at the end, at the top or after each group."""
    rows = body.rows
    texts = Counter(cell for row in rows for cell in row.cells if not cell[-1:].isdigit() or "=" in cell)
    named = {text: name for text in texts if (name := _statistic_named(text))}
    labels = {row: label for row in rows if (label := next((cell for cell in row.cells if cell in named), None))}
    plain = [row for row in rows if row not in labels]
    if not labels or len(plain) < 2:
        return set()

    agrees: dict[str, bool] = {}
    block: list[Row] = []
    for index, row in enumerate(rows):
        if row not in labels:
            block = [] if index and rows[index - 1] in labels else block
            block.append(row)
        elif agrees.get(label := labels[row], True):
            # A total row often holds the mean of a column that cannot be summed.
            claims = {named[label]} | ({"mean"} if named[label] == "sum" else set())
            claims |= {"sum", "mean"} if label.casefold() in ("overall", "all", "media") else set()
            agrees[label] = any(
                claims & (body.matches(row, i, block, whole=False) or body.matches(row, i, plain))
                for i in body.numbered(row)
            )

    def among_numbers(row: Row) -> bool:
        return row.cells.index(labels[row]) in body.numeric and bool(body.numbered(row))

    found: set[Row] = set()
    for is_labelled, group in itertools.groupby(range(len(rows)), lambda index: rows[index] in labels):
        indices = list(group)
        run = [rows[index] for index in indices] if is_labelled else []
        closes = indices[-1] == len(rows) - 1
        proven = [row for row in run if agrees[labels[row]]]
        computed = [row for row in proven if named[labels[row]] != "other"]
        lone = [row for row in run if texts[labels[row]] == 1]
        if (
            any(map(among_numbers, run))
            or computed
            or len(proven) > 1
            or (closes and lone and body.is_set_off(indices[0]))
        ):
            found |= {row for row in run if row in proven or row in lone or among_numbers(row)}
        elif closes and (doubtful := [row for row in lone if row in proven or named[labels[row]] in ("sum", "mean")]):
            raise _ask(doubtful[0], rows[rows.index(doubtful[0]) - 1])
    return found


def _unlabelled_summaries(body: Body) -> set[Row]:
    """Closing rows with no label, or one in another language, whose numbers are all statistics of the rows above."""
    rows = body.rows
    closing = range(max(len(rows) - _LONGEST_SUMMARY, len(rows) // 2 + 1, 2), len(rows))
    if not closing:
        return set()
    key = next(position for position, cell in enumerate(rows[0].cells) if cell)
    keyed = all(row.cell(key) for row in rows[: closing[0]])

    def lacks_key(row: Row) -> bool:
        return (keyed and not row.cell(key)) or (key in body.numeric and is_text(row.cell(key)))

    start = next((index for index in reversed(closing) if body.is_set_off(index)), None)
    set_off = start is not None
    if start is None:
        start = next((index for index in closing if all(map(lacks_key, rows[index:]))), closing[-1])
    above, found = rows[:start], set()
    for row in rows[start:]:
        positions = body.numbered(row)
        shares_label = any(
            is_text(cell) and any(cell == other.cell(i) for other in above) for i, cell in enumerate(row.cells)
        )
        if not positions or (shares_label and not lacks_key(row)):
            continue
        finer = [_decimals(row.cells[i]) > max(_decimals(other.cell(i)) for other in above) for i in positions]
        if not (set_off or lacks_key(row) or any(finer) or len(above) < SAMPLE_ROWS or len(row.cells) == 1):
            continue  # spare a long file the reading of every column
        matches = [body.matches(row, position, above) for position in positions]
        digits = [len(re.sub(r"\D", "", row.cells[position]).strip("0")) for position in positions]
        sums = all("sum" in names and "other" not in names for names in matches)
        # By chance, a value matches a sum to three digits, or a mean to more digits than the data, very seldom.
        striking = all(matches) and (
            (sums and sum(digits) >= 3 and len({other.cell(positions[0]) for other in above}) > 2)
            or any(
                fine and count >= 3 and names - {"other"}
                for fine, count, names in zip(finer, digits, matches, strict=True)
            )
        )
        cues = set_off + lacks_key(row)
        if (striking and cues) or (all(matches) and cues == 2):
            found.add(row)
        elif striking or cues == 2 or (sums and cues) or (found and set_off):
            raise _ask(row, above[-1])
    return found
