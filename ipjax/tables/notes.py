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


def is_marked_note(row: Row) -> bool:
    """Such as "Source: Darwin, 1876". Commas split a sentence, and may leave a year among the numbers."""
    first, *others = [cell for cell in row.cells if cell]
    holds_values = any(is_numeral(cell) or cell in MISSING_NUMBERS for cell in others)
    return bool(_NOTE.match(first) or (_FOOTNOTE.match(first) and not holds_values))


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
        after_total = any(statistic_named(cell) in ("sum", "mean") for cell in rows[index - 1].cells[:1])
        apart = body.is_set_off(index) or 0 in body.numeric or after_total or _FOOTNOTE.match(row.cells[0])
        is_note = apart and is_prose(row) and not statistic_named(row.cells[0])
        return bool(body.numbered(row)) and not (is_note and row.cells[0] != rows[index - 1].cells[0])

    last = next((index for index in reversed(range(len(rows))) if is_data(index)), len(rows))
    for index in range(last + 1, len(rows)):
        row = rows[index]
        cells = [cell for cell in row.cells if cell not in MISSING_NUMBERS]
        known = any(cell in other.cells for cell in filter(is_text, cells) for other in rows[: min(last, SAMPLE_ROWS)])
        after_summary = any(map(statistic_named, rows[index - 1].cells))
        is_words = bool(cells) and not known and not looks_numeric(cells[0])
        is_summary = any(map(statistic_named, cells))  # in one cell, as in "Total 16.7"
        if is_words and (body.is_set_off(index) or after_summary or is_summary or is_prose(row)):
            return rows[:index]
    return rows
