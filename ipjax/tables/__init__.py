"""Read tables as people save them, and refuse to guess where a file is ambiguous.

`delimited` and `workbooks` turn a file into rows of text. `headers`, `notes` and `summaries` set aside those that are
not observations, and `text_columns` converts the columns that are asked for. Readers that infer the header and types
can drop a table's first rows without a word, so pandas reads only the middle of a long file (`bulk`) and
formats that store their types (`frames`).
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from ipjax.tables import delimited, frames, text_columns, workbooks
from ipjax.tables.rows import Reading
from ipjax.tables.table import Table

__all__ = ["Table", "read_table"]


def read_table(
    source: str,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_line: int | None = None,
    last_line: int | None = None,
    wanted: Sequence[str] = (),
) -> Table:
    """Read delimited text, a workbook, or an SPSS, Stata or Parquet file. Every fault is a ValueError.

    Args:
        source: the file's path, or "-" for standard input.
        sheet: the sheet of a workbook.
        decimal: "." or ","; the other mark may group thousands.
        encoding: of text that is not UTF-8, UTF-16 or Windows-1252.
        header_line: the line of the column names, counted from 1, or 0 if there is none.
        last_line: the line of the last observation.
        wanted: names of columns that will be asked for, which help to find the sheet and the header.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    origin = "standard input" if source == "-" else repr(source)
    reading = Reading(origin, decimal, header_line, last_line, tuple(wanted))
    content, suffix = _content(source, origin), Path(source).suffix.lower()
    if workbooks.is_workbook(content, suffix):
        return text_columns.table_of(workbooks.read(content, sheet, reading), reading)
    if sheet is not None:
        raise ValueError(f"{origin} is not a workbook, so it has no sheet {sheet!r}")
    if kind := frames.kind_of(content, suffix):
        return frames.read(content, kind, reading)
    return text_columns.table_of(delimited.read(content, encoding, reading), reading)


def _content(source: str, origin: str) -> bytes:
    if source != "-" and Path(source).is_dir():
        raise ValueError(f"{origin} is a folder, not a file")
    try:
        content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {origin}: {error.strerror}") from None
    if not content:
        raise ValueError(f"{origin} is empty")
    return content
