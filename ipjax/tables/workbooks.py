"""A workbook's sheet as rows. calamine reads the values; it hides formulas, so those come from the xlsx file's XML."""

import datetime
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

from ipjax.announcements import warn
from ipjax.numerals import decimal_marks
from ipjax.tables.rows import NOT_CALCULATED, SAMPLE_ROWS, Reading, Row, fold
from ipjax.tables.sheet import Sheet

_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip archives, and Microsoft's older container
_AGGREGATE = r"\b(?:SUM|SUBTOTAL|AVERAGE|MEDIAN|STDEV|VAR|COUNT|MIN|MAX)[A-Z.]*\((?:\d+,)?"


class _Formula(NamedTuple):
    line: int
    position: int
    stored: str | None
    sums_up: bool  # over other rows of its own column


def is_workbook(content: bytes, suffix: str) -> bool:
    return content.startswith(_SIGNATURES) or suffix in _SUFFIXES


def read(content: bytes, name: str | None, reading: Reading) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        chosen = _choose(workbook, name, reading)
        grid = chosen.to_python(skip_empty_area=False, preserve_errors=True)
        formulas = list(_formulas(content, chosen.name))
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        what = "a binary file, but not" if content.startswith(_SIGNATURES) else "not"
        raise ValueError(f"{reading.origin} is {what} a readable workbook ({error})") from None

    # Numbers are written out with the mark of any that were typed as text, so that one column can hold both.
    typed = [decimal_marks(cell.strip()) for cells in grid[:SAMPLE_ROWS] for cell in cells if isinstance(cell, str)]
    decimal = reading.decimal or ("," if [","] in typed and ["."] not in typed else ".")
    beside = _summaries_beside_values(formulas, grid)
    sheet = Sheet([], decimal, totals={one.line for one in formulas if one.sums_up and one not in beside})
    for line, cells in enumerate(grid[:SAMPLE_ROWS], 1):
        if any(isinstance(cell, str) and cell.isdigit() for cell in cells):
            sheet.numbers_as_text.add(line)
    # Libraries that write formulas store no result, or 0 for each with a request to calculate on opening.
    placeholders = all(formula.stored in (None, "0") for formula in formulas) and _asks_to_calculate(content)
    changes = {(one.line - 1, one.position): NOT_CALCULATED for one in formulas if placeholders or one.stored is None}
    changes |= {(one.line - 1, one.position): "" for one in beside}
    for (top, left), (bottom, _) in _merged_ranges(chosen):
        if top < min(bottom, len(grid)) and left < len(grid[top]) and grid[top][left] != "":
            changes |= {(row, left): grid[top][left] for row in range(top + 1, min(bottom + 1, len(grid)))}
            sheet.merged[left] = max(sheet.merged.get(left, 0), top + 2)
    width = max([0, *map(len, grid[:1]), *(position + 1 for _, position in changes)])
    grid += [[] for _ in range(len(grid), max((row + 1 for row, _ in changes), default=0))]
    grid = [cells + [""] * (width - len(cells)) for cells in grid]
    for (row, position), value in changes.items():
        grid[row][position] = value
    for line, cells in enumerate(grid[: reading.last_line], 1):
        texts = tuple(_as_text(cell, decimal) for cell in cells)
        if any(texts):
            is_comment = texts[0].startswith("# ") and not any(texts[1:])
            (sheet.comments if is_comment else sheet.rows).append(Row(line, texts))
    return sheet


def _summaries_beside_values(formulas: list[_Formula], grid: list[list[Any]]) -> set[_Formula]:
    """The mean of a short column may share its row with a longer column's value, so only that cell is left out."""
    computed = {(one.line, one.position) for one in formulas}
    found = {
        one
        for one in formulas
        if one.sums_up
        and one.line <= len(grid)
        and any(isinstance(cell, float) and (one.line, i) not in computed for i, cell in enumerate(grid[one.line - 1]))
    }
    lines = sorted({one.line for one in found})
    if not lines or 2 * len(lines) >= len(grid):  # or a whole column is computed from its earlier rows
        return set()
    warn(f"left out formulas that sum up their own column, in line {', '.join(map(str, lines[:5]))}", UserWarning)
    return found


def _as_text(cell: Any, decimal: str) -> str:
    if isinstance(cell, datetime.timedelta) and cell.days > 0:
        hours, rest = str(cell % datetime.timedelta(days=1)).split(":", 1)
        return f"{24 * cell.days + int(hours)}:{rest}"
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(getattr(cell, "value", cell)).strip()  # an error's value is its text, such as #DIV/0!


def _sheet(workbook: Any, name: str) -> Any:
    from python_calamine import MergedCellsNotSupported

    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # in ods files
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _merged_ranges(sheet: Any) -> list[Any]:
    from python_calamine import MergedCellsNotLoaded, MergedCellsNotSupported

    try:
        return sheet.merged_cell_ranges or []
    except (MergedCellsNotLoaded, MergedCellsNotSupported):
        return []


def _choose(workbook: Any, name: str | None, reading: Reading) -> Any:
    """The sheet that is named, or the only visible one with data, or the only one with the columns wanted."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    listed = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if name is None:
        listed = [sheet for sheet in listed if sheet.visible == SheetVisibleEnum.Visible]
    sheets = [_sheet(workbook, one.name) for one in listed if name is None or fold(one.name) == fold(name)]
    filled = [sheet for sheet in sheets if sheet.height] or sheets[:1]
    if len(filled) > 1:
        tops = [sheet.to_python(nrows=SAMPLE_ROWS) for sheet in filled]
        counts = [
            max(sum(reading.wants(_as_text(cell, ".")) for cell in cells) for cells in top)
            if reading.wanted
            else any(isinstance(cell, float) for cells in top for cell in cells)
            for top in tops
        ]
        filled = [sheet for sheet, count in zip(filled, counts, strict=True) if count or not any(counts)]
    if len(filled) != 1:
        problem = "several sheets with data" if filled else f"no sheet {name!r}"
        listing = ", ".join(map(repr, workbook.sheet_names))
        raise ValueError(f"{reading.origin} has {problem}; choose with --sheet: {listing}")
    return filled[0]


def _part(content: bytes, path: str) -> bytes:
    """A file inside an xlsx workbook; nothing for other workbooks."""
    if not content.startswith(b"PK"):
        return b""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.read(path) if path in archive.namelist() else b""


def _asks_to_calculate(content: bytes) -> bool:
    return re.search(rb'fullCalcOnLoad="(?:1|true)"', _part(content, "xl/workbook.xml")) is not None


def _sheet_xml(content: bytes, name: str) -> bytes:
    listing, links = _part(content, "xl/workbook.xml"), _part(content, "xl/_rels/workbook.xml.rels")
    if not listing or not links:
        return b""
    sheet = next(one for one in ElementTree.fromstring(listing).iterfind(".//{*}sheet") if one.get("name") == name)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    target = next(one.attrib["Target"] for one in ElementTree.fromstring(links) if one.get("Id") == link)
    return _part(content, posixpath.normpath(posixpath.join("/xl", target))[1:])


def _formulas(content: bytes, name: str) -> Iterator[_Formula]:
    xml = _sheet_xml(content, name)
    if not re.search(rb"[<:]f[ >]", xml):
        return
    for _, cell in ElementTree.iterparse(io.BytesIO(xml)):
        formula, place = cell.find("{*}f"), re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", ""))
        if formula is not None and place:
            letters, line = place[1], int(place[2])
            position = sum(26**i * (ord(letter) - ord("A") + 1) for i, letter in enumerate(reversed(letters))) - 1
            stored = cell.findtext("{*}v") or ("" if cell.get("t") in ("str", "inlineStr") else None)
            own_column = rf"{_AGGREGATE}\$?{letters}\$?\d+:\$?{letters}\$?\d+"
            yield _Formula(line, position, stored, re.search(own_column, formula.text or "") is not None)
        if cell.tag.endswith("row"):
            cell.clear()
