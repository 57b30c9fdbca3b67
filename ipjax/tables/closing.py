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

from ipjax.numerals import MISSING_NUMBERS, is_date, is_numeral
from ipjax.tables.rows import SAMPLE_ROWS, Row, is_text, looks_numeric

_WORDS = {
    "sum": r"(?:grand |sub-? ?)?totals?|sum|σ|∑|gesamt|(?:gesamt)?summe|insgesamt|totale|totaal|totalt|suma|soma|somme|"
    r"summa|razem|итого|всего|合计|合計|总计|합계",
    "mean": r"means?|averages?|avg|mittelwert|durchschnitt|moyenne|promedio|média|gemiddelde|среднее|平均",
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
_CLAIMS = {"sum": {"sum", "mean", "n"}, "overall": {"sum", "mean", "n"}}  # a total row may hold means and counts
_COMPUTED = {"sum", "mean", "sd", "se", "variance"}  # unlike the others, which an observation may well equal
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
    """Other words may come before Total or Mean, as in "North total"."""
    match = _LABEL.fullmatch(cell) if len(cell) < 50 else None
    if match is None or match.lastgroup is None or re.match(r"(?:above|below|on|low|high) ", cell, re.IGNORECASE):
        return None
    qualified = re.search(r"\w", cell[: match.start(match.lastgroup)])
    return None if qualified and match.lastgroup not in ("sum", "mean") else match.lastgroup


def _digits(cell: str) -> int:
    return len(re.sub(r"\D", "", cell).strip("0"))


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
        gaps = [row.lines_before(later) for row, later in itertools.pairwise(self.rows[:SAMPLE_ROWS])]
        self._usual_gap = statistics.median_low(gaps or [0])

    def is_set_off(self, index: int) -> bool:
        return index > 0 and self.rows[index - 1].lines_before(self.rows[index]) > self._usual_gap

    def numbered(self, row: Row) -> list[int]:
        return [position for position in self.numeric if is_numeral(row.cell(position))]

    def matches(self, row: Row, position: int, others: list[Row], *, whole: bool, rounded: bool = False) -> set[str]:
        """The statistics of the other rows that a cell equals, to the digits that it shows.

        `whole` adds a long file's middle to them. `rounded` allows for a sum of values with more digits than they show.
        """
        known, own = self.values(position, others, whole), self.values(position, [row], False)
        if len(known) < 2 or not len(own):
            return set()
        decimals = _decimals(row.cells[position])
        tolerance = 0.5001 * 10.0**-decimals + 1e-12 * abs(own[0])
        slack = {"sum": 1 + len(known) ** 0.5} if rounded and decimals else {}
        return {
            name
            for name, results in _statistics(known).items()
            if any(abs(result - own[0]) <= tolerance * slack.get(name, 1) for result in results)
        }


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
        after_total = any(_statistic_named(cell) in ("sum", "mean") for cell in rows[index - 1].cells[:1])
        apart = body.is_set_off(index) or 0 in body.numeric or after_total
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


def _ask(row: Row) -> ValueError:
    shown = ", ".join(filter(None, row.cells[:6]))
    return ValueError(
        f"line {row.line} ({shown!r}) looks like a summary, not an observation; give --last-line {row.line - 1} "
        f"to leave it out, or --last-line with the table's last line to keep it"
    )


def _borne_out(body: Body, labels: dict[Row, str]) -> dict[str, bool]:
    """The labels whose every row holds that statistic of its group or of the table, and whether it is beyond chance."""
    rows, counts = body.rows, Counter(labels.values())
    plain = [row for row in rows if row not in labels]
    convincing = dict.fromkeys(counts, False)
    group: list[Row] = []
    for index, row in enumerate(rows):
        if row not in labels:
            group = [] if rows[index - 1] in labels else group
            group.append(row)
        elif (label := labels[row]) in convincing:
            name, closes, positions = str(_statistic_named(label)), row.line > plain[-1].line, body.numbered(row)
            bases = [(group, False), (plain, True), (rows[:index], True)]
            found = [
                set().union(*(body.matches(row, i, base, whole=whole, rounded=closes) for base, whole in bases))
                for i in positions
            ]
            if not all(names & _CLAIMS.get(name, {name}) for names in found):
                del convincing[label]
            elif name in ("sum", "mean") and label.casefold() != "average":  # which is also a rating
                convincing[label] |= closes or counts[label] > 1 or any("sum" in names for names in found)
            if label in convincing and name in (*_COMPUTED, "overall"):
                convincing[label] |= any(_digits(row.cells[i]) > 2 or _is_finer(row, i, plain) for i in positions)
    return convincing


def _continues(rows: list[Row], index: int) -> bool:
    """Whether a row has a date, or the next ID, as only an observation would."""
    for cells in zip(*(row.cells for row in rows[max(index - 2, 0) : index + 1]), strict=False):
        counted = all(map(str.isdecimal, cells)) and [int(cell) - int(cells[0]) for cell in cells] == [0, 1, 2]
        if all(map(is_date, cells)) or (counted and sum(map(is_numeral, rows[index].cells)) > 1):
            return True
    return False


def _labelled_summaries(body: Body) -> set[Row]:
    """Rows labelled Total, Mean, SD and so on, at the end, at the top or after each group."""
    rows = body.rows
    texts = Counter(cell for row in rows for cell in row.cells if not cell[-1:].isdigit() or "=" in cell)
    named = {text: name for text in texts if (name := _statistic_named(text))}
    labels = {
        row: label
        for index, row in enumerate(rows)
        if (label := next((cell for cell in row.cells if cell in named), None)) and not _continues(rows, index)
    }
    if not labels or len(rows) - len(labels) < 2:
        return set()
    borne_out = _borne_out(body, labels)

    found: set[Row] = set()
    for is_labelled, group in itertools.groupby(range(len(rows)), lambda index: rows[index] in labels):
        indices = list(group)
        run = [rows[index] for index in indices if is_labelled and body.numbered(rows[index])]
        closes = indices[-1] == len(rows) - 1
        lone = [row for row in run if texts[labels[row]] == 1]
        proven = [row for row in run if labels[row] in borne_out]
        sure = [row for row in proven if borne_out[labels[row]] or (len(proven) > 1 and closes and row in lone)]
        sure += [row for row in run if row.cells.index(labels[row]) in body.numeric]
        sure += lone if closes and body.is_set_off(indices[0]) else []
        found.update(sure)
        for row in lone if closes else ():
            if sure and row.line > min(sure).line:
                found.add(row)
            elif row not in found and (sure or row in proven or named[labels[row]] in ("sum", "mean")):
                raise _ask(row)
    return found


def _is_sum(matches: dict[int, set[str]]) -> bool:
    """Where most values are zero, the sum is also one of them, and shows nothing."""
    return all("sum" in names and not names & {"min", "max"} for names in matches.values())


def _is_striking(row: Row, above: list[Row], matches: dict[int, set[str]]) -> bool:
    """By chance, a value very seldom matches a sum to three digits, or a mean to more digits than the data have."""
    if _is_sum(matches):
        varied = len({other.cell(min(matches)) for other in above}) > 2
        if varied and sum(_digits(row.cells[position]) for position in matches) > 2:
            return True
    return all(matches.values()) and any(
        _is_finer(row, position, above) and _digits(row.cells[position]) > 2 and names & _COMPUTED
        for position, names in matches.items()
    )


def _is_finer(row: Row, position: int, above: list[Row]) -> bool:
    return _decimals(row.cells[position]) > max(_decimals(other.cell(position)) for other in above)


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
        positions, cues = body.numbered(row), set_off + lacks_key(row)
        in_a_group = any(is_text(cell) and cell == one.cell(i) for i, cell in enumerate(row.cells) for one in above)
        if not positions or (in_a_group and not lacks_key(row)):
            continue
        if not cues and len(above) > SAMPLE_ROWS and not _stands_out(row, positions[0], above):
            continue  # which spares a long file the reading of every column
        matches = {position: body.matches(row, position, above, whole=True) for position in positions}
        striking = _is_striking(row, above, matches)
        if (striking and cues) or (all(matches.values()) and cues == 2):
            found.add(row)
        elif striking or cues == 2 or (found and set_off) or (cues and _is_sum(matches)):
            raise _ask(row)
    return found


def _stands_out(row: Row, position: int, above: list[Row]) -> bool:
    """A sum of many values is longer than any of them, and their mean has more decimals."""
    longest = max(len(other.cell(position).lstrip("-")) for other in above)
    return len(row.cells[position].lstrip("-")) > longest or _is_finer(row, position, above)
