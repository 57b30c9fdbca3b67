"""Read tables as people save them, and refuse to guess where a file is ambiguous.

CleverCSV finds the separator, `csv` splits the text and calamine reads workbooks. Readers that also infer the header
and the types are avoided, because they can drop a table's first rows without a word.
"""

import csv
import io
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import numpy as np

Row = tuple[int, tuple[str, ...]]  # line number, stripped cells

_MISSING_LABELS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"})
_MISSING_NUMBERS = _MISSING_LABELS | {"na", "NAN", "null", "None", "."}
_NUMBER = re.compile(r"[-+−]?(?:[.,]?\d[\d.,]*(?:e[-+−]?\d+)?|inf|infinity|∞)", re.IGNORECASE)
_STARTS_LIKE_NUMBER = re.compile(r"\W*\d")
_SUMMARY_LABELS = frozenset({"total", "grand total", "sum", "mean", "average"})
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NO_SEPARATOR = "\x1f"
_HEADER_HINT = "give the line of the column names with --header-line N (0 if there is none)"


@dataclass(frozen=True)
class Table:
    """Columns of text, converted on request so that a fault in an unused column does no harm."""

    columns: list[str]
    _cells: list[list[str]] = field(repr=False)
    _lines: list[int] = field(repr=False)
    _decimal: str | None
    _point_may_group: bool  # the file follows a convention in which 1.234 can mean 1234

    def resolve(self, name: str | None) -> str:
        """Return the column's name as in the file; None stands for the only numeric column."""
        return self.columns[self._position(name)]

    def labels(self, name: str) -> list[str | None]:
        """Return a column as text, with None for missing values."""
        cells = self._cells[self._position(name)]
        return [None if cell in _MISSING_LABELS else unicodedata.normalize("NFC", cell) for cell in cells]

    def numbers(self, name: str | None = None) -> np.ndarray:
        """Return a column as float64, with NaN for missing values; None stands for the only numeric column."""
        position = self._position(name)
        cells = self._cells[position]
        decimal = self._decimal or self._infer_decimal(position)
        point, group = re.escape(decimal), "," if decimal == "." else "."
        whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+" if self._decimal else r"\d+"
        valid = re.compile(rf"[-+−]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][-+−]?\d+)?")
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            if valid.fullmatch(cell):
                values[row] = float(cell.replace(group, "").replace(",", ".").replace("−", "-"))
            elif _NUMBER.fullmatch(cell) and any(map(str.isdigit, cell)):
                raise self._fault(position, row, f"does not fit the decimal mark {decimal!r}; fix it or set --decimal")
            elif _NUMBER.fullmatch(cell):
                values[row] = np.inf
            elif cell not in _MISSING_NUMBERS:
                hint = f", or {_HEADER_HINT}" if row < 10 else ""
                raise self._fault(position, row, f"is not a number; correct it or write NA{hint}")
        if np.isinf(values).any():
            raise self._fault(position, int(np.isinf(values).argmax()), "is infinite; correct it or write NA")
        return values

    def values(self, name: str) -> np.ndarray | list[str | None]:
        """Return a column as text, or as numbers if it is mostly numeric, so that a typo cannot make it a factor."""
        cells = [cell for cell in self._cells[self._position(name)] if cell not in _MISSING_NUMBERS]
        numeric = 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= len(cells)
        return self.numbers(name) if numeric else self.labels(name)

    def _infer_decimal(self, position: int) -> str:
        cells = self._cells[position]
        mark = "," if any(cell.rfind(",") > cell.rfind(".") and _NUMBER.fullmatch(cell) for cell in cells) else "."
        if mark == "," or self._point_may_group:
            thousands = re.compile(rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
            marked = [row for row, cell in enumerate(cells) if mark in cell and cell != "."]
            if marked and all(thousands.fullmatch(cells[row]) for row in marked):
                problem = f"is ambiguous, as {mark!r} may mark decimals or thousands; give --decimal , or --decimal ."
                raise self._fault(position, marked[0], problem)
        return mark

    def _position(self, name: str | None) -> int:
        listing = ", ".join(map(repr, self.columns))
        if name is None:
            # One number is enough: a typo in the measurements must not hand the analysis to a column of IDs.
            found = [i for i, cells in enumerate(self._cells) if any(map(_NUMBER.fullmatch, cells))]
            if len(found) != 1 and len(self.columns) > 1:
                raise ValueError(f"{len(found) or 'no'} columns hold numbers; name the one to use: {listing}")
            return found[0] if found else 0
        found = [i for i, column in enumerate(self.columns) if column == name.strip()]
        found = found or [i for i, column in enumerate(self.columns) if _fold(column) == _fold(name)]
        if not found:
            raise ValueError(f"no column {name!r}; the columns are {listing}. If they are not, {_HEADER_HINT}")
        if len(found) > 1:
            matches = ", ".join(f"{self.columns[i]!r} (column {i + 1})" for i in found)
            raise ValueError(f"the column name {name!r} is ambiguous: it matches {matches}; rename one")
        return found[0]

    def _fault(self, position: int, row: int, problem: str) -> ValueError:
        cell = self._cells[position][row]
        return ValueError(f"line {self._lines[row]}, column {self.columns[position]!r}: {cell!r} {problem}")


def read_table(
    source: str,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    header_line: int | None = None,
) -> Table:
    """Read a CSV, TSV or workbook file, or text from standard input ("-"). Every fault is a ValueError.

    `decimal` is "." or ","; once it is given, the other mark may group thousands. `header_line` is the line that holds
    the column names, counted from 1, or 0 if there is none. Both are inferred by default.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    origin = "standard input" if source == "-" else repr(source)
    if source != "-" and Path(source).is_dir():
        raise ValueError(f"{origin} is a folder, not a file")
    try:
        content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {origin}: {error.strerror}") from None
    if source.lower().endswith(_WORKBOOK_SUFFIXES) and content:
        rows, point_may_group = _workbook_rows(content, origin, sheet, decimal), False
    elif sheet is not None:
        raise ValueError(f"{origin} is not a workbook, so it has no sheet {sheet!r}")
    else:
        rows, point_may_group = _text_rows(_decode(content, origin, encoding), decimal)
    rows = [row for row in rows if any(row[1])]
    if not rows:
        raise ValueError(f"{origin} is empty")

    header_line = _find_header_line(rows) if header_line is None else header_line
    header = next((cells for line, cells in rows if line == header_line), ())
    if header_line and not header:
        raise ValueError(f"line {header_line} of {origin} holds no column names")
    rows = [row for row in rows if row[0] > header_line]
    if not rows:
        raise ValueError(f"{origin} has column names but no data")
    width = _width(header) or max(_width(cells) for _, cells in rows)
    _check_rows(rows, width)
    header = header or ("",) * width
    used = [i for i in range(width) if header[i] or any(cells[i] for _, cells in rows)]
    names = [header[i] or f"column {i + 1}" for i in used]
    columns = [[cells[i] for _, cells in rows] for i in used]
    return Table(names, columns, [line for line, _ in rows], decimal, point_may_group)


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def _width(cells: tuple[str, ...]) -> int:
    """Count the cells up to the last filled one, because spreadsheets pad every row."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)


def _decode(content: bytes, origin: str, encoding: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        fix = "save it as UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16"
        raise ValueError(f"{origin} is not {encoding} text ({error}); {fix}") from None


def _text_rows(text: str, decimal: str | None) -> tuple[list[Row], bool]:
    """Split text into rows, and say whether it is of the kind in which a point can group thousands."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a NUL character; remove it or, if this is UTF-16, give --encoding utf-16")
    text = re.sub(r'\A"?sep=."?(?=\n)', "", text)  # Excel's hint is not part of the table
    separator = _find_separator(text[:20_000].split("\n")[:100], decimal)
    text = re.sub(rf'" +(?=[{separator}\n]|\Z)', '"', text)  # strict parsing refuses spaces after a closing quote
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    line = 1
    try:
        for cells in reader:
            rows.append((line, tuple(map(str.strip, cells))))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} cannot be split into fields ({error}); check its quotation marks") from None
    return rows, separator == ";" or (separator in "\t|" and re.search(r"\d,\d", text) is not None)


def _find_separator(lines: list[str], decimal: str | None) -> str:
    lines = [line for line in lines if line.strip() not in _MISSING_NUMBERS]
    # Any sniffer takes one column of decimal commas for two columns; a lone name above it tells them apart.
    first = next((i for i, line in enumerate(lines) if _NUMBER.fullmatch(line.strip())), None)
    if first is not None:
        above = re.sub(r'"[^"]*"', "", lines[max(first - 1, 0)])
        if not re.search(r"[,;\t|]", above) or (first == 0 and decimal == ","):
            return _NO_SEPARATOR

    import clevercsv

    dialect = clevercsv.Sniffer().sniff("\n".join(lines), delimiters=[",", ";", "\t", "|"]) if lines else None
    if dialect is None and lines:
        raise ValueError("cannot tell which character separates the columns; save the table as plain CSV")
    return (dialect and dialect.delimiter) or _NO_SEPARATOR


def _workbook_rows(content: bytes, origin: str, sheet: str | None, decimal: str | None) -> list[Row]:
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    def as_text(cell: object) -> str:
        if isinstance(cell, CellError):
            return cell.value
        return repr(cell).removesuffix(".0").replace(".", decimal or ".") if isinstance(cell, float) else str(cell)

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [name for name in workbook.sheet_names if sheet is None or _fold(name) == _fold(sheet)]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise ValueError(f"{origin} is not a readable workbook ({error})") from None
    filled = [candidate for candidate in sheets if candidate.height]
    if not sheets or len(filled) > 1:
        problem = "several sheets with data" if sheets else f"no sheet {sheet!r}"
        raise ValueError(f"{origin} has {problem}; choose with --sheet: {', '.join(map(repr, workbook.sheet_names))}")
    if not filled:
        return []
    grid: Sequence[Sequence[object]] = filled[0].to_python(skip_empty_area=False, preserve_errors=True)
    return [(line, tuple(as_text(cell).strip() for cell in cells)) for line, cells in enumerate(grid, 1)]


def _find_header_line(rows: list[Row]) -> int:
    """Return the line of the column names, or 0. Titles are narrower than the table, or set off by a blank line."""
    sample = rows[:1000]
    widths = Counter(_width(cells) for _, cells in sample)
    usual_width = max(widths, key=lambda width: (widths[width], width))
    if any(sum(map(bool, cells)) > 1 for _, cells in sample):
        least_width = max(usual_width, 2)
        line, cells = next(row for row in sample if _width(row[1]) >= least_width or _NUMBER.fullmatch(row[1][0]))
        if number := next(filter(_NUMBER.fullmatch, cells), None):
            raise ValueError(
                f"line {line} has the number {number!r} where a name for each column is expected; {_HEADER_HINT}, "
                "or --decimal , if this is one column of decimal commas"
            )
        return line
    texts = {line: "".join(cells) for line, cells in sample}
    above_data = takewhile(lambda line: not (texts[line] in _MISSING_NUMBERS or _NUMBER.fullmatch(texts[line])), texts)
    names = [line for line in above_data if not _STARTS_LIKE_NUMBER.match(texts[line])]  # "4 kg" is a bad value
    # Without a blank line between them, a title and a name look like a name and a mistyped first value.
    set_off = [line for line in names if line - 1 not in texts and line + 1 in texts]
    return max(set_off, default=rows[0][0] if rows[0][0] in names else 0)


def _check_rows(rows: list[Row], width: int) -> None:
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"line {line} has {max(_width(cells), min(len(cells), width))} field(s), starting with {cells[0]!r}, "
                f"but the table has {width} column(s); correct the line, or {_HEADER_HINT}"
            )
    line, cells = rows[-1]
    for i, cell in enumerate(cells[:width]):
        if cell.casefold().rstrip(":") in _SUMMARY_LABELS and all(other[i] != cell for _, other in rows[:-1]):
            raise ValueError(f"line {line} ({cell!r}) looks like a summary, not an observation; delete or relabel it")
