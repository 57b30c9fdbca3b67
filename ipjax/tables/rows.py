"""A file as rows of text, before anything is known of its header or its columns."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from ipjax.numerals import MISSING_NUMBERS, is_numeral

HEADER_HINT = "give the line of the column names with --header-line N (0 if there is none)"
NOT_CALCULATED = "=?"  # stands for a workbook's formula with no stored value
SAMPLE_ROWS = 200  # enough to see what a table's rows and columns are like


class Reading(NamedTuple):
    """What the user has said of a file. See `read_table`."""

    origin: str  # the file, as messages name it
    decimal: str | None
    header_line: int | None
    last_line: int | None
    wanted: tuple[str, ...]

    def wants(self, name: str) -> bool:
        return fold(name) in map(fold, self.wanted)


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]  # stripped

    @property
    def width(self) -> int:
        """The cells up to the last filled one, because spreadsheets pad every row."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1]), 0)

    def lines_before(self, later: "Row") -> int:
        """The lines between two rows, apart from those inside this one's cells."""
        return max(later.line - self.line - 1 - sum(cell.count("\n") for cell in self.cells), 0)

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def fold(name: str) -> str:
    """A name as it is matched: in any letter case or spacing, and with or without a comment's mark."""
    return unicodedata.normalize("NFKC", " ".join(name.removeprefix("#").split()) or name).casefold()


def is_text(cell: str) -> bool:
    return cell not in MISSING_NUMBERS and not is_numeral(cell)


def looks_numeric(cell: str) -> bool:
    """A number, or a spoiled one such as "4 kg", "<0.1" or a formula that was never calculated."""
    return is_numeral(cell) or cell == NOT_CALCULATED or re.match(r"\W*\d", cell) is not None


def numeric_positions(rows: Sequence[Row]) -> list[int]:
    """The columns in which numbers are at least as common as text."""
    sample = rows[:SAMPLE_ROWS]
    found = []
    for position in range(max((len(row.cells) for row in sample), default=0)):
        known = [cell for row in sample if (cell := row.cell(position)) not in MISSING_NUMBERS]
        if known and 2 * sum(map(is_numeral, known)) >= len(known):
            found.append(position)
    return found


def require_width(row: Row, header: Row) -> None:
    """A row may use a column with no name only if the header has a cell for it."""
    if len(row.cells) != len(header.cells) and (len(row.cells) < header.width or row.width > header.width):
        raise ValueError(
            f"line {row.line} has {max(row.width, min(len(row.cells), header.width))} field(s), starting with "
            f"{row.cells[0]!r}, but the table has {header.width} column(s); correct the line, or {HEADER_HINT}"
        )
