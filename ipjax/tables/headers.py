"""Find the column names among a file's first rows, below any titles, comments and details of the export."""

import re
import statistics
from collections import Counter

from ipjax.numerals import MISSING_NUMBERS, Misfit, is_date, is_numeral, read_numbers
from ipjax.tables.rows import HEADER_HINT, SAMPLE_ROWS, Reading, Row, is_text, looks_numeric, numeric_positions
from ipjax.tables.sheet import Sheet

_UNIT = re.compile(
    r"""(?:in\ )?(?: \(.*\) | \[.*] | [%‰$€£¥] | °\ ?[CF]? | (?:[kdcmµμun]?(?:g|m|l|s|mol|Pa|Hz|J|W|V|cal))[²³23]?
    | (?:kilo|milli|centi)?(?:gram|met(?:er|re)|lit(?:er|re)|second)s? | (?:sec|min|minute|hour|hr|day|week|month)s?
    | (?:year|yr|lb|pound|unit|point|ton|tonne|dollar|euro)s? | h | t | oz | ft | in | inch(?:es)? | ha | mph | bpm
    | ppm | ppb | mmHg | percent | USD | EUR | GBP | г | кг | см | мм | м ) (?:/\w+)?""",
    re.VERBOSE | re.IGNORECASE,
)
_YEAR = re.compile(r"(?:19|20)\d\d")


def is_unit(text: str) -> bool:
    return _UNIT.fullmatch(text) is not None


def holds_units(row: Row, numeric: list[int]) -> bool:
    """Whether a row below the header gives the columns' units, or only underlines their names."""
    if not "".join(row.cells).strip("-=:"):
        return True
    cells = [cell for cell in map(row.cell, numeric) if cell.strip("-")]
    return bool(cells) and all(is_unit(cell) and not is_numeral(cell) for cell in cells)


def find_header(sheet: Sheet, reading: Reading) -> Row | None:
    """The row of names, or None if the data begin without one."""
    rows = sheet.rows[:SAMPLE_ROWS]
    if reading.header_line == 0:
        return None
    if reading.header_line is not None:
        header = next((row for row in (*sheet.rows, *sheet.comments) if row.line == reading.header_line), None)
        if header is None:
            raise ValueError(f"line {reading.header_line} of {reading.origin} holds no column names")
    elif 2 * sum(sum(map(bool, row.cells)) > 1 for row in rows) >= len(rows) or _has_wide_header(rows):
        header = _above_columns(rows, sheet, reading)
    else:
        header = _above_one_column(rows, sheet, reading)
    return header and _with_row_names(header, sheet)


def _has_wide_header(rows: list[Row]) -> bool:
    """A table of several columns, of which only one is filled in most rows."""
    filled = Counter(position for row in rows for position, cell in enumerate(row.cells) if cell)
    position = filled.most_common(1)[0][0]
    first = next((i for i, row in enumerate(rows) if is_numeral(row.cell(position))), 0)
    return first > 0 and sum(map(bool, rows[first - 1].cells)) > 1


def _with_row_names(header: Row, sheet: Sheet) -> Row:
    below = [row for row in sheet.rows[:SAMPLE_ROWS] if row.line > header.line]
    named = [row.cells[0] for row in below if len(row.cells) == len(header.cells) + 1 and row.cells[-1]]
    if sheet.row_names and len(set(named)) == len(named) > len(below) / 2:
        return Row(header.line, ("", *header.cells))
    return header


def _is_set_off(index: int, rows: list[Row]) -> bool:
    return index == 0 or rows[index - 1].lines_before(rows[index]) > 0


def _above_columns(rows: list[Row], sheet: Sheet, reading: Reading) -> Row | None:
    numeric = numeric_positions(rows[len(rows) // 2 :])
    data = [row for row in rows if any(is_numeral(row.cell(position)) for position in numeric)] or rows
    widths = Counter(row.width for row in data[len(data) // 2 :] + data)
    width = max(widths, key=lambda width: (widths[width], width))
    start = _start_of_data(rows, numeric, width)
    opening = rows[: start + 1]

    def may_name(row: Row) -> bool:
        wide = width - 1 <= row.width <= width if sheet.spaced else row.width >= max(width - sheet.row_names, 2)
        over_numbers = not numeric or any(is_text(row.cell(position)) for position in numeric)
        return wide and over_numbers and not any(map(is_numeral, row.cells))

    first = rows[start]
    asked = {row: sum(map(reading.wants, row.cells)) for row in opening if row.width > 1 and _numbers_could_name(row)}
    if any(asked.values()):
        return max(asked, key=lambda row: (asked[row], row.width >= width, may_name(row), row.line))
    named = [index for index, row in enumerate(opening) if may_name(row)]
    if (start - 1 not in named or _is_set_off(start, rows)) and _names_with_numbers(first, rows[start + 1 :], sheet):
        return first
    if named:
        # Without a blank line between them, a title and the names look like the names and a mistyped first row.
        full = [index for index in named if rows[index].width >= width] or named
        chosen = max((index for index in full if _is_set_off(index, rows)), default=full[0])
        below = rows[chosen + 1] if chosen + 1 in named else None
        upper_tier = below and not all(rows[chosen].cells[1:width]) and all(below.cells[:width])
        return below if upper_tier else rows[chosen]
    above = [row for row in sheet.comments if row.line == first.line - 1 and row.width == width]
    if above:  # as NumPy and gnuplot write a header
        return above[0]
    number = next(filter(is_numeral, first.cells), first.cells[0])
    raise ValueError(
        f"line {first.line} has {number!r} where a name for each column is expected; {HEADER_HINT}, "
        "or --decimal , if this is one column of decimal commas"
    )


def _start_of_data(rows: list[Row], numeric: list[int], width: int) -> int:
    """The first row with numbers in their place, other than a detail such as "Rows,30" with the names still to come."""
    with_numbers = [any(is_numeral(row.cell(position)) for position in numeric) for row in rows]
    for index, row in enumerate(rows):
        if with_numbers[index]:
            later = range(index + 1, min(index + 6, len(rows) - 1))
            names = [
                i for i in later if not with_numbers[i] and rows[i].width >= width and any(with_numbers[i : i + 3])
            ]
            names = [i for i in names if any(is_text(rows[i].cell(position)) for position in numeric)]
            names = [i for i in names if all(rows[i].cells != other.cells for other in rows[:index])]
            is_pair = (row.width <= 2 or index == 0) and is_text(row.cells[0])
            is_title = row.width != width and is_text(row.cells[0])
            if not any(is_title or (is_pair and _is_set_off(i, rows)) for i in names):
                return index
    return len(rows) - 1


def _numbers_could_name(row: Row) -> bool:
    """Numbers that name columns are years, doses or times: they rise or fall, and all but doses are whole."""
    numbers = [cell for cell in row.cells if is_numeral(cell)]
    if not all(re.fullmatch(r"\d+(?:\.\d+)?", cell) for cell in numbers):
        return False
    values = [float(cell) for cell in numbers]
    years = all(map(_YEAR.fullmatch, numbers)) and len(set(values)) == len(values)
    ordered = years or sorted(set(values)) in (values, values[::-1])
    return ordered and (all(map(str.isdecimal, numbers)) or (len(numbers) > 1 and is_text(row.cells[0])))


def _names_with_numbers(row: Row, below: list[Row], sheet: Sheet) -> bool:
    """Whether a row such as id,2023,2024 holds names."""
    if not below or not any(map(is_numeral, row.cells)) or not _numbers_could_name(row):
        return False
    if row.line in sheet.numbers_as_text and not any(other.line in sheet.numbers_as_text for other in below[:3]):
        return True
    numbered = [position for position, cell in enumerate(row.cells) if is_numeral(cell)]
    return all(_is_year_above(row.cells[i], [other.cell(i) for other in below]) for i in numbered)


def _is_year_above(cell: str, below: list[str]) -> bool:
    """A year above numbers that it cannot be one of: they are written in another way, or are of another size."""
    numbers = list(filter(is_numeral, below))
    if not _YEAR.fullmatch(cell) or not numbers:
        return False
    sizes = _sizes(numbers)
    written_otherwise = len(numbers) > 2 and not any(number.lstrip("-").isdecimal() for number in numbers)
    return bool(sizes) and (max(sizes) < 500 or min(sizes) > 20_000 or (written_otherwise and max(sizes) < 1000))


def _sizes(numbers: list[str]) -> list[float]:
    try:
        return abs(read_numbers(numbers).values).tolist()
    except Misfit:
        return []


def _above_one_column(rows: list[Row], sheet: Sheet, reading: Reading) -> Row | None:
    texts = [" ".join(filter(None, row.cells)) for row in rows]
    start = next((i for i, text in enumerate(texts) if not is_text(text)), len(rows))
    column = [Row(row.line, (text,)) for row, text in zip(rows[start:], texts[start:], strict=True)]
    asked = [index for index in range(start) if reading.wants(texts[index])]
    heads_block = len(column) > 1 and (start == 0 or (_is_set_off(start, rows) and not _is_set_off(start + 1, rows)))
    if heads_block and not asked and _first_number_is_a_name(column, sheet, reading):
        return rows[start]
    names = [index for index in range(start) if not _is_spoiled_number(texts[index])]
    # Without a blank line between them, a title and a name look like a name and a mistyped first value.
    set_off = [i for i in names if _is_set_off(i, rows) and (i + 1 == start or not _is_set_off(i + 1, rows))]
    chosen = max(asked or set_off or [index for index in names if index == 0], default=None)
    if chosen is not None:
        return rows[chosen]
    return next((row for row in sheet.comments if row.line == rows[0].line - 1 and reading.wants(row.cells[0])), None)


def _is_spoiled_number(text: str) -> bool:
    """Such as "4 kg" or "<5", but not "2024 sales", "2023/24" or a date."""
    return looks_numeric(text) and not (_YEAR.match(text) or is_date(text) or re.search(r"[^\W\d]{4}", text))


def _first_number_is_a_name(column: list[Row], sheet: Sheet, reading: Reading) -> bool:
    """Use the file's cues. Where the number stands out but they do not settle it, ask."""
    row, *below = column
    first, others = row.cells[0], [other.cells[0] for other in below if other.cells[0] not in MISSING_NUMBERS]
    if not first.isdecimal():
        return False
    if reading.wants(first) or _names_with_numbers(row, below, sheet):
        return True
    sizes = _sizes(list(filter(is_numeral, others)))
    fractional = len(sizes) > 3 and not any(text.lstrip("-").isdecimal() for text in others)
    far = len(sizes) > 2 and abs(int(first) - statistics.median(sizes)) > 10 * (max(sizes) - min(sizes)) > 0
    padded = any(re.search(r"[.,]0+$|[^\d.,eE+−-]", text) for text in others)  # so a value would be 5.0, or 5%
    if _YEAR.fullmatch(first) or far or (fractional and (padded or first in ("0", "1"))):
        raise ValueError(
            f"line {row.line} holds {first!r}, which may be the column's name or its first value; "
            f"give --header-line {row.line} for a name, or --header-line 0 for a value"
        )
    return False
