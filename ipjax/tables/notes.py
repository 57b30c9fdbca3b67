"""Notes and sources among and below a table's rows."""

import re

from ipjax.numerals import MISSING_NUMBERS, is_numeral
from ipjax.tables.body import Body, statistic_named
from ipjax.tables.rows import SAMPLE_ROWS, Row, is_text, looks_numeric

_NOTE = re.compile(r"(?:(?:data )?sources?|notes?|n\.?b\.?|quelle|fuente|fonte|remarks?|comments?)\s*:", re.IGNORECASE)
_FOOTNOTE = re.compile(
    r"[*†©]+\s*\w|\(\d+ rows?\b|"
    r"(?:exported|generated|downloaded|printed|created|retrieved|last updated)(?::| on| by| at| from| \d)",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?:1[89]|20)\d\d\.?")
_CITATION = re.compile(r"(?:data|adapted|taken) from |based on ", re.IGNORECASE)
_NUMBERED = re.compile(r"\(?\d+[.)] [^\W\d]{2}|\d+ (?:rows|records)\b")  # a footnote, or a count of the rows


def is_marked_note(row: Row) -> bool:
    """Such as "Source: Darwin, 1876". Commas split a sentence, and may leave a year among the numbers."""
    first, *others = [cell for cell in row.cells if cell]
    holds_values = any(is_numeral(cell) or cell in MISSING_NUMBERS for cell in others)
    return bool(_NOTE.match(first) or (_FOOTNOTE.match(first) and not holds_values))


def holds_observation(row: Row, header: Row, numeric: list[int], rows: list[Row]) -> bool:
    """Whether a row has a value in each column of numbers, other than a year that a comma has split from a sentence."""
    positions = [position for position in numeric if position]
    if len(row.cells) != len(header.cells) or any(is_text(row.cell(position)) for position in positions):
        return False

    def is_stray_year(position: int) -> bool:
        others = (other.cell(position) for other in rows[:SAMPLE_ROWS] if other != row)
        return bool(_YEAR.fullmatch(row.cell(position))) and not any(re.match(r"-?\d{4}", cell) for cell in others)

    return any(row.cell(position) and not is_stray_year(position) for position in positions)


def without_notes(body: Body) -> list[Row]:
    """Prose after the last row of numbers. A lone word there may be a mistyped value, so it needs a blank row above."""
    rows = body.rows
    usual = max((len(row.cells[0].split()) for row in rows[: min(len(rows) // 2 + 1, SAMPLE_ROWS)]), default=0)

    def is_prose(row: Row) -> bool:
        first = next(filter(None, row.cells))
        words = " ".join(row.cells).split() if len(row.cells) != len(body.header.cells) else first.split()
        return is_text(first) and not looks_numeric(first) and (len(words) > max(usual + 1, 2) or ": " in first)

    def is_data(index: int) -> bool:
        row, first = rows[index], rows[index].cells[0]
        if not any(row.cell(position) and not is_text(row.cell(position)) for position in body.numeric):
            return False
        repeated = any(is_text(cell) and cell == rows[index - 1].cell(i) for i, cell in enumerate(row.cells))
        if repeated or not is_prose(row) or statistic_named(first):
            return True
        after_total = any(statistic_named(cell) in ("sum", "mean") for cell in rows[index - 1].cells[:1])
        if after_total or _FOOTNOTE.match(first) or _NOTE.match(first):
            return False
        apart = body.is_set_off(index) or 0 in body.numeric or _CITATION.match(first)
        return not apart or holds_observation(row, body.header, body.numeric, rows)

    last = next((index for index in reversed(range(len(rows))) if is_data(index)), len(rows))
    for index in range(last + 1, len(rows)):
        row = rows[index]
        cells = [cell for cell in row.cells if cell not in MISSING_NUMBERS]
        known = any(
            cell in other.cells for cell in filter(is_text, cells) for other in rows[: min(last + 1, SAMPLE_ROWS)]
        )
        after_summary = any(map(statistic_named, rows[index - 1].cells))
        is_listed = len(cells) == 1 and _NUMBERED.match(cells[0])
        is_words = bool(cells) and not known and (is_listed or not looks_numeric(cells[0]))
        is_short = len(row.cells) < body.header.width and re.search(r"[^\W\d]{3}\D*$", row.cells[-1])
        is_summary = any(map(statistic_named, cells))  # in one cell, as in "Total 16.7"
        if is_words and (
            body.is_set_off(index) or after_summary or is_summary or is_short or is_listed or is_prose(row)
        ):
            return rows[:index]
    return rows
