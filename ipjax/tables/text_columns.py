"""From rows of text to a table: which rows are observations, and what each column's cells mean."""

import bisect
import contextlib
import dataclasses
import functools
import heapq
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator

import numpy as np

from ipjax import columns, numerals
from ipjax.announcements import warn
from ipjax.levels import Coded, factorize, lookalikes
from ipjax.numerals import MISSING_LABELS, MISSING_NUMBERS, Misfit, is_numeral
from ipjax.tables import headers, notes
from ipjax.tables.body import Body, Span, statistic_named
from ipjax.tables.rows import HEADER_HINT, NOT_CALCULATED, SAMPLE_ROWS, Reading, Row, numeric_positions, require_width
from ipjax.tables.sheet import Sheet
from ipjax.tables.summaries import find_summaries
from ipjax.tables.table import FileColumn, Table


def table_of(sheet: Sheet, reading: Reading) -> Table:
    if not sheet.rows:
        raise ValueError(f"{reading.origin} is empty")
    names = headers.find_header(sheet, reading)
    rows = [row for row in sheet.rows if names is None or row.line > names.line]
    header = names or Row(0, ("\0",) * max(row.width for row in rows[: min(len(rows) // 2 + 1, SAMPLE_ROWS)]))
    numeric = numeric_positions(rows)
    if rows and headers.holds_units(rows[0], numeric):
        rows = rows[1:]
    is_entry = _entries(rows, header, numeric)
    rows = list(filter(is_entry, rows))

    def keeps(row: Row) -> bool:
        if entry := is_entry(row):
            require_width(row, header)
        return entry

    if sheet.middle is not None:
        sheet.middle.tidy(header, keeps)
        rows = sorted([*rows, *filter(is_entry, sheet.middle.take_excerpts())])
    style = _Style(sheet, reading.decimal, rows[:SAMPLE_ROWS], numeric)
    if reading.last_line is None:
        rows = _without_closing(Body(rows, header, numeric, style.known_values), sheet)
    if not rows:
        raise ValueError(f"{reading.origin} has column names but no data")
    for row in rows:
        require_width(row, header)
    titles = [title.strip("\0") for title in header.cells]
    used = [i for i, title in enumerate(titles) if title or any(row.cell(i) for row in rows)]
    return Table([_TextColumn(titles[i] or f"column {i + 1}", i, rows, style) for i in used])


def _entries(rows: list[Row], header: Row, numeric: list[int]) -> Callable[[Row], bool]:
    """A test that a row is not a note, the header again or a comment. #1 is a label, unless it hides a value."""
    firsts = {row.cells[0] for row in rows}
    unmarked = [row for row in rows if not row.cells[0].startswith("#")]
    ordinary = 2 * len(unmarked) > len(rows)

    def is_entry(row: Row) -> bool:
        first = row.cells[0]
        if first.startswith("#") and not re.fullmatch(r"#N/A|#[A-Z/0]+[!?]|#+", first):
            hides = first[1:] in firsts or (0 in numeric and ordinary)
            return not hides and any(is_numeral(cell) or cell in MISSING_NUMBERS - {""} for cell in row.cells[1:])
        if notes.is_marked_note(row):
            return 0 not in numeric and notes.holds_observation(row, header, numeric, rows)
        return row.cells != header.cells or all(map(is_numeral, row.cells))

    return is_entry


def _without_closing(body: Body, sheet: Sheet) -> list[Row]:
    kept = notes.without_notes(body)
    summaries = find_summaries(dataclasses.replace(body, rows=kept), sheet.totals)
    if sheet.middle is not None:
        for label in {cell for row in summaries for cell in row.cells if statistic_named(cell)}:
            if label.encode() in sheet.middle.content:
                raise ValueError(f"rows labelled {label!r} look like summaries among the observations; delete them")
    # Prose in the very next row may be a value, such as "below the detection limit".
    doubtful = [] if len(kept) == len(body.rows) or body.is_set_off(len(kept)) else [body.rows[len(kept)]]
    if left_out := summaries + [row for row in body.rows[len(kept) :] if body.numbered(row) or row in doubtful]:
        shown = "; ".join(f"line {row.line} ({', '.join(filter(None, row.cells[:4]))})" for row in left_out[:5])
        more = f"; and {len(left_out) - 5} more" if len(left_out) > 5 else ""
        warn(f"left out as summaries or notes: {shown}{more}. To keep them, give --last-line", UserWarning)
    return sorted(set(kept) - set(summaries)) if summaries else kept


@dataclasses.dataclass
class _Style:
    """How a file writes its numbers."""

    sheet: Sheet
    decimal: str | None  # as the user gave it
    sample: list[Row]
    numeric: list[int]  # the positions of columns of numbers

    @functools.cached_property
    def _unambiguous(self) -> dict[str, str]:
        """The numbers that show their decimal mark."""
        cells = {cell for row in self.sample for cell in row.cells}
        return {cell: marks[0] for cell in cells if len(marks := numerals.decimal_marks(cell)) == 1}

    @property
    def shown_decimal(self) -> str | None:
        marks = set(self._unambiguous.values())
        return marks.pop() if len(marks) == 1 else None

    def read(self, texts: list[str]) -> numerals.Quantities:
        """1,234 alone is ambiguous, but the file's other numbers may settle it."""
        try:
            return numerals.read_numbers(texts, self.decimal, None)
        except numerals.Ambiguous:
            shown, likely = self.shown_decimal, self.sheet.likely_decimal
            groups_thousands = any("," in cell and "." in cell for cell in self._unambiguous)
            if shown and (groups_thousands or shown == likely == "."):
                return numerals.read_numbers(texts, shown)
            return numerals.read_numbers(texts, None, shown or likely)

    def middle_floats(self, position: int, ends: numerals.Quantities) -> np.ndarray | None:
        """A long file's middle, if it is written as plainly as its ends. An unknown mark lets in only whole numbers."""
        decimal = ends.decimal or self.sheet.likely_decimal or "\x1e"
        middle = self.sheet.middle
        return None if middle is None or ends.unit else middle.floats(position, decimal, self.numeric)

    def known_values(self, position: int, rows: list[Row], span: Span) -> np.ndarray:
        """The numbers that can be read, for checking a total."""
        texts = list(filter(is_numeral, (row.cell(position) for row in rows)))
        start, stop = (bisect.bisect(self.sheet.middle.lines, line) if self.sheet.middle else 0 for line in span)
        for decimal in (self.decimal, self.shown_decimal, ".", ","):
            with contextlib.suppress(Misfit):
                ends = numerals.read_numbers(texts, decimal, self.sheet.likely_decimal)
                middle = self.middle_floats(position, ends) if start < stop else None
                if middle is None:
                    return ends.values
                return np.append(ends.values, middle[start:stop][~np.isnan(middle[start:stop])])
        return np.empty(0)


@dataclasses.dataclass
class _TextColumn(FileColumn):
    name: str
    position: int
    rows: list[Row]
    style: _Style

    @functools.cached_property
    def _cells(self) -> list[str]:
        return [row.cell(self.position) for row in self.rows]

    def _with_middle(self, ends: np.ndarray, middle: np.ndarray) -> np.ndarray:
        lines = self.style.sheet.middle.lines if self.style.sheet.middle else []
        places = [bisect.bisect(lines, row.line) for row in self.rows]
        return np.insert(middle.astype(np.result_type(ends, middle), copy=False), places, ends)

    @functools.cached_property
    def _texts(self) -> Coded:
        coded = factorize(self._cells)
        if self.style.sheet.middle is not None:
            middle = self.style.sheet.middle.texts(self.position, coded.levels)
            ends = coded.spread(np.arange(len(coded.levels)) + len(middle.levels), -1)
            ends = ends.astype(np.min_scalar_type(-len(coded.levels) - len(middle.levels) - 1))
            levels = middle.levels + coded.levels
            coded = Coded(self._with_middle(ends, middle.codes), levels).renamed(levels)
        if NOT_CALCULATED in coded.levels:
            line = self._line(coded.first_row(coded.levels.index(NOT_CALCULATED)))
            raise ValueError(
                f"line {line}, column {self.name!r} is a formula with no stored value; "
                "open the workbook in a spreadsheet program and save it, so that its formulas are calculated"
            )
        return coded

    def _line(self, row: int) -> int:
        middle = self.style.sheet.middle.lines if self.style.sheet.middle else []
        return next(itertools.islice(heapq.merge((one.line for one in self.rows), middle), row, None))

    @contextlib.contextmanager
    def _naming_the_line(self) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            row, cell = self._texts.first_row(misfit.index), self._texts.levels[misfit.index]
            hint = f", or {HEADER_HINT}" if row < 10 and "not a number" in str(misfit) else ""
            raise ValueError(f"line {self._line(row)}, column {self.name!r}: {cell!r} {misfit}{hint}") from None

    def sample(self) -> list[str]:
        known = [cell for cell in self._cells if cell not in MISSING_NUMBERS]
        return known[:SAMPLE_ROWS] + known[SAMPLE_ROWS :: len(known) // SAMPLE_ROWS + 1]

    def _numbers(self) -> columns.Column:
        if self.style.sheet.middle is not None:
            with contextlib.suppress(Misfit):  # the whole column may settle the decimal mark, or name the first fault
                ends = self.style.read(self._cells)
                if (middle := self.style.middle_floats(self.position, ends)) is not None:
                    return columns.Column("numbers", self._with_middle(ends.values, middle))
        with self._naming_the_line():
            found = self.style.read(self._texts.levels)
        return columns.Column("numbers", self._texts.spread(found.values), found.unit)

    def numbers(self) -> columns.Column:
        line = self.style.sheet.merged.get(self.position, 0)
        if self.rows[0].line < line <= self.rows[-1].line:
            raise ValueError(
                f"line {line}, column {self.name!r} is merged with the cell above, so it may be one observation "
                "or several; unmerge the cells"
            )
        return self._numbers()

    def _require_filled_down(self) -> None:
        """Merged cells that are saved as text keep their label only in the first row."""
        starts = [index for index, cell in enumerate(self._cells) if cell]
        if len(starts) > 1 and starts[0] == 0 and np.diff([*starts, len(self._cells)]).min() > 1:
            raise ValueError(
                f"the column {self.name!r} is filled only in the first row of each block (line {self.rows[1].line} "
                "is empty); fill its labels down, or write NA where they are missing"
            )

    def labels(self) -> Coded:
        self._require_filled_down()
        levels = self._texts.levels
        coded = self._texts.renamed(
            [None if one in MISSING_LABELS else unicodedata.normalize("NFC", one) for one in levels]
        )
        self._refuse_slips(coded)
        return coded

    def _refuse_slips(self, coded: Coded) -> None:
        """A rare spelling of a common label would add a group. Genotypes such as Aa and aa do differ."""
        pairs = list(lookalikes(coded.levels))
        counts = coded.counts() if pairs else np.empty(0)
        for pair in pairs:
            rare, usual = sorted(pair, key=counts.__getitem__)
            label = coded.levels[rare]
            if 3 * counts[rare] <= counts[usual] and not re.fullmatch(r"(?:(\w)\1)+", label.casefold()):
                raise ValueError(
                    f"line {self._line(coded.first_row(rare))}, column {self.name!r}: {label!r} looks like a slip "
                    f"for {coded.levels[usual]!r}; correct it or, if the groups differ, rename one"
                )

    def meaning(self) -> columns.Column:
        """Text in a file has no type, so digits are numbers."""
        kind = columns.kind_of_text(self.sample())
        if kind == "labels":
            return columns.as_labels(self, self.name)
        if kind == "numbers":
            return self._numbers()
        with self._naming_the_line():
            return columns.time_from_text(self._texts)
