"""Delimited text as rows. Beautiful Soup decodes it, CleverCSV finds the separator, and `csv` splits the lines."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from ipjax.numerals import MISSING_NUMBERS, is_numeral
from ipjax.tables.bulk import Bulk
from ipjax.tables.headers import is_unit
from ipjax.tables.rows import SAMPLE_ROWS, Reading, Row, is_text
from ipjax.tables.sheet import Sheet

_NO_SEPARATOR = "\x1f"
# Not #1, #N/A, or a lone # with a tab and a number after it, which may be cells.
_COMMENT = re.compile(r"\s*(?!#\t-?\d)(?:#+(?:\s|$)(?<!###\n)|##+[^#\W]|```)")
_REMARK = re.compile(r'(?<=\d)\s+#(?:\s(?!\d+[,;\t|])[^"\n]*|[a-z][a-z ]*)$')  # not "flat 4 # 2,3.5"
_ALSO_A_NAME = re.compile(r"year|month|week|day|hour|minute|unit|point|t|h", re.IGNORECASE)  # of a column, or a unit
_LONG = 1_000_000  # characters; from about here, importing pandas costs less than it saves
_SIGNATURES = {
    b"%PDF-": "a PDF document",
    b"\x1f\x8b": "compressed with gzip, as R's .rds and .RData files are",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"SQLite format": "an SQLite database",
    b"ARROW1": "an Arrow file",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
}


def read(content: bytes, encoding: str | None, reading: Reading) -> Sheet:
    text = _decoded(content, encoding, reading.origin)
    if reading.last_line is not None:
        text = text[: _after_lines(text, reading.last_line)]
    text = re.sub(r'\A"?sep=."?(?=\n)', "", text) if "sep=" in text[:5] else text  # Excel's hint
    first_lines = SAMPLE_ROWS + (reading.header_line or 0)
    lines = text[: _after_lines(text, first_lines)].split("\n")
    separator = _find_separator(lines[max((reading.header_line or 0) - 1, 0) :], reading)
    if separator == " ":
        text = _single_spaced(text)
    sheet = Sheet([], spaced=separator == " ", row_names=separator in " \t")
    if separator == ";" or (separator in "\t| " and re.search(r"\d,\d", "\n".join(lines))):
        sheet.likely_decimal = None
    sheet.numbers_as_text = {number for number, line in enumerate(lines, 1) if re.search(r'"\d+"', line)}

    start, stop = _middle(text, first_lines)
    sheet.rows += _split(text[:start], separator, 1, sheet.comments)
    line = text.count("\n", 0, start) + 1
    if start < stop:
        middle = text[start:stop].encode()
        sheet.middle = Bulk(middle, separator, line, lambda: _split(middle.decode(), separator, line, []))
    skipped = len(sheet.middle.lines) if sheet.middle else 0
    sheet.rows += _split(text[stop:], separator, line + skipped, sheet.comments)
    return sheet


def _decoded(content: bytes, encoding: str | None, origin: str) -> str:
    from bs4 import UnicodeDammit

    try:
        # A byte-order mark comes first, and Excel's UTF-16 has one.
        usual = ["utf-8", "windows-1252", "latin-1"]
        text = (
            content.decode(encoding) if encoding else str(UnicodeDammit(content, user_encodings=usual).unicode_markup)
        )
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        raise ValueError(f"{origin} is not {encoding} text ({error})") from None
    kind = next((kind for signature, kind in _SIGNATURES.items() if content.startswith(signature)), None)
    controls = len(re.findall(r"[\x01-\x08\x0e-\x19]", text[:2000]))  # a tenth of random bytes, and none of text
    if kind or controls > 1 + len(text[:2000]) / 100 or "\0\0\0\0" in text[:20]:
        formats = "CSV, a workbook, or an SPSS, Stata or Parquet file"
        raise ValueError(f"{origin} is a binary file{f' ({kind})' if kind else ''}, not a table; save it as {formats}")
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a NUL character; remove it or, if this is UTF-16, give --encoding utf-16")
    return text if text.endswith("\n") else text + "\n"


def _after_lines(text: str, count: int) -> int:
    end = next(itertools.islice(re.finditer("\n", text), count - 1, None), None)
    return end.end() if end else len(text)


def _middle(text: str, first_lines: int) -> tuple[int, int]:
    """Where the middle of a long file starts and stops. A short file has none."""
    start = stop = len(text) - 1
    if len(text) > _LONG:
        start = _after_lines(text, first_lines)
        for _ in range(SAMPLE_ROWS):
            stop = max(text.rfind("\n", 0, stop), 0)
    if start >= stop:
        return 0, 0
    # A cut must not fall inside a quoted cell of several lines, which leaves an odd number of marks on each side.
    starts = itertools.accumulate(range(SAMPLE_ROWS), lambda at, _: text.find("\n", at) + 1, initial=start)
    stops = itertools.accumulate(range(SAMPLE_ROWS), lambda at, _: text.rfind("\n", 0, at - 1) + 1, initial=stop + 1)
    start = next((at for at in starts if text.count('"', 0, at) % 2 == 0), start)
    stop = next((at for at in stops if text.count('"', at) % 2 == 0), stop + 1)
    return (start, stop) if 0 < start < stop else (0, 0)


def _single_spaced(text: str) -> str:
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").removeprefix(" ")


def _without_remark(line: str) -> str:
    return _REMARK.sub("", line) if "#" in line else line


def _split(text: str, separator: str, line: int, comments: list[Row]) -> Iterator[Row]:
    """The rows that are not blank, numbered from `line`. Comments are set aside unparsed, as they may hold anything."""
    text = re.sub(rf'" +(?=[{separator}\n])', '"', text)  # strict parsing refuses spaces after a closing quote
    lines = io.StringIO(text)
    for first in lines:
        if _COMMENT.match(first):
            words = first.strip().lstrip("#").strip().split(separator)
            comments.append(Row(line, tuple(word.strip().strip('"') for word in words)))
            if first.startswith("#\t"):  # which may name the column of row numbers
                comments.append(Row(line, ("#", *comments[-1].cells)))
            line += 1
            continue
        record = itertools.chain([_without_remark(first)], lines)
        reader = csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = tuple(map(str.strip, next(reader)))
        except csv.Error as error:
            raise ValueError(f"line {line} cannot be split into fields ({error}); check its quotation marks") from None
        if any(cells):
            yield Row(line, cells)
        line += reader.line_num


def _find_separator(lines: list[str], reading: Reading) -> str:
    lines = [_without_remark(line) for line in lines if not _COMMENT.match(line)]
    lines = [line for line in lines if line.strip() not in MISSING_NUMBERS and not re.match(r"#[^\W\d]", line)] or lines
    if _is_spaced(lines):
        return " "
    if not any(map(str.strip, lines)) or _is_one_column([line.strip(" ") for line in lines], reading):
        return _NO_SEPARATOR

    text = "\n".join(lines[:100])
    marks = [mark for mark in "\t;|," if mark in text]
    if len(marks) < 2:
        return marks[0] if marks else _NO_SEPARATOR

    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    # CleverCSV's sniffer gives up on a tie, and tries escape characters that we do not use. Its scores suffice.
    dialects = [SimpleDialect(mark, '"', "") for mark in marks]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(text, dialects)
    return max(dialects, key=lambda dialect: (scores[dialect].Q, scores[dialect].P)).delimiter or ","


def _is_spaced(lines: list[str]) -> bool:
    """Whether spaces split most lines alike into words and numbers, with no other separator among them."""
    lines = [re.sub(r'"[^"]*"', "text", line) for line in lines]
    words = [line.split() for line in lines]
    clean = [not any((re.search("[,;|]", word) and is_text(word)) or word[-1] == "," for word in one) for one in words]
    numbered = [index for index, one in enumerate(words) if clean[index] and any(map(is_numeral, one))]
    if not numbered:
        return False
    width = Counter(len(words[index]) for index in reversed(numbered)).most_common(1)[0][0]
    alike = [index for index in numbered if len(words[index]) == width]
    above = max(alike[0] - 1, 0)
    if width < 2 or 2 * len(alike) < len(lines) - alike[0] or not clean[above] or len(words[above]) == 1:
        return False
    tabs = {lines[index].count("\t") for index in (above, *alike)}
    aligned = any("\t\t" in lines[index] for index in alike) and len(words[above]) == width
    if min(lines[index].count("\t") for index in alike) and (len(tabs) == 1 or not aligned):
        return False
    # Such as 1 234,5 or 15 %, unless there is a name for each part.
    single = all(is_numeral(lines[index].strip()) for index in alike)
    return not single or (alike[0] > 0 and len(words[above]) == width and words[alike[0]][-1][-1].isdigit())


def _is_one_column(lines: list[str], reading: Reading) -> bool:
    """Any sniffer takes one column of decimal commas for two columns. The line above them tells which it is."""
    numeric = [index for index, line in enumerate(lines) if is_numeral(line.strip('"'))]
    if not numeric or 2 * len(numeric) < len(lines) - numeric[0]:
        return False
    values = [lines[index] for index in numeric]
    if len(values) == 1 and numeric[0] < len(lines) - 1 and re.search(r"[,;\t|]", lines[-1]):
        return False
    if not any("," in value.replace('"', "") and '"' not in value for value in values):
        return len(values) > 1 or not re.search(r"[,;\t|]", lines[max(numeric[0] - 1, 0)])
    if numeric[0] == 0:
        chosen = reading.decimal == "," or (reading.decimal == "." and reading.header_line != 0)
        return "," not in values[0] or (chosen and not any(map(reading.wants, values[0].split(","))))
    header = lines[numeric[0] - 1]
    unquoted = re.sub(r'"[^"]*"|\([^)]*\)|\[[^]]*]', "", header)
    if not re.search(r"[,;\t|]", unquoted) or reading.wants(header):
        return True
    return (
        unquoted.count(",") == 1 and not re.search(r"[;\t|]", unquoted) and _has_comma_in_name(header, values, reading)
    )


def _has_comma_in_name(header: str, values: list[str], reading: Reading) -> bool:
    """Whether a header such as "weight, kg" above lines such as 4,9 is one name or two."""
    name = header.split(",")[1]
    spaced, unit = name.startswith(" "), is_unit(name.strip())
    counts = [value.partition(",")[0] for value in values]
    counted = len(counts) > 2 and counts in ([str(i + start) for i in range(len(counts))] for start in (0, 1))
    if '"' in header or reading.wants(name) or any(re.search(r"\.\d{0,2}(?!\d)|,\d{3}\.", value) for value in values):
        return False
    if reading.decimal is not None:
        return reading.decimal == "," and (spaced or unit)
    if any(value.startswith(("-0,", "−0,")) for value in values):
        return True
    if counted or not (spaced or (unit and len(name) == 2)):
        return False
    if (spaced and unit and not _ALSO_A_NAME.fullmatch(name.strip())) or any("," not in value for value in values):
        return True
    raise ValueError(
        f"{header!r} above {values[0]!r} may be two columns, or one with decimal commas; "
        "give --decimal . for two, or --decimal , for one"
    )
