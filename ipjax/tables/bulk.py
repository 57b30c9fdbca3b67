"""The middle of a long text file. pandas reads it, once the few rows that may not be observations are taken out."""

import array
import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ipjax.levels import Coded, factorize
from ipjax.numerals import MISSING_NUMBERS
from ipjax.tables.body import summary_words
from ipjax.tables.rows import SAMPLE_ROWS, Row

_NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalpha())
_AS_WORDS = bytes.maketrans(_NOT_LETTERS, b" " * len(_NOT_LETTERS))
_CHUNK = 1 << 18  # bytes, whose words fit in the processor's cache
_CONTEXT = 4  # rows on each side of an excerpt, such as the SD below a mean


class Bulk:
    def __init__(self, content: bytes, separator: str, first_line: int, split: Callable[[], Iterator[Row]]) -> None:
        """`content` is UTF-8, and `split` gives its rows as those of a short file are given."""
        self.content, self.separator, self.first_line, self._split = content, separator, first_line, split
        self.lines: Sequence[int] = range(first_line, first_line + content.count(b"\n"))
        self._floats: dict[tuple[int, str], np.ndarray | None] = {}

    def tidy(self, header: Row, keeps: Callable[[Row], bool]) -> None:
        """Leave one observation on each line. pandas would pad a short row and cut a long one without a word."""
        self._width = len(header.cells)
        if self._is_regular(header):
            return
        text, self.lines = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), array.array("q")
        writer = csv.writer(text, delimiter=self.separator, lineterminator="\n")
        for row in filter(keeps, self._split()):
            writer.writerow((*row.cells, *[""] * self._width)[: self._width])
            self.lines.append(row.line)
        text.seek(0)
        self.content = text.buffer.read()

    def _is_regular(self, header: Row) -> bool:
        """Whether every line has the header's separators, and none is a comment or the header again."""
        separator = self.separator.encode()
        if b"#" in self.content and re.search(rb"(?:^|\s)#(?!N/A)", self.content):
            return False
        name = max(header.cells[0], "\0").encode()
        if name in self.content and re.search(rb'(?m)^"?' + re.escape(name) + rb"\W", self.content):
            return False
        marks = self.content.translate(None, bytes(set(range(256)) - set(separator + b'"\n')))
        if b'"' in marks:
            marks = re.sub(rb'"[^"\n]*"', b"", marks.replace(b'""', b""))
        return marks == (separator * (self._width - 1) + b"\n") * len(self.lines)

    def _suspects(self) -> list[int]:
        """Where notes such as "Source:" and words such as "total" stand. A word that is common there names a group."""
        content, start, usual = self.content, 0, b""
        words: set[str] = set()
        while start < len(content):
            stop = content.find(b"\n", start + _CHUNK) + 1 or len(content)
            chunk, start = content[start:stop], stop
            if re.fullmatch(b"(?:%b)*+" % usual, chunk.translate(None, _NOT_LETTERS)):
                continue  # the same few labels again, which is several times faster to see than to split
            distinct = sorted(set(chunk.translate(_AS_WORDS).split()), key=len, reverse=True)
            text, usual = b" ".join(distinct).decode(), b"|".join(distinct) if len(distinct) < 30 else b""
            if found := summary_words(text.lower()):
                words.update(word for word in text.split() if word.lower() in found)
        patterns = [re.escape(word.encode()) + rb"(?![a-z])" for word in words]
        patterns += [rb":(?<=[a-zA-Z. ]:)"] if b":" in content else []
        places = (list(itertools.islice(re.finditer(pattern, content), SAMPLE_ROWS)) for pattern in patterns)
        return [match.start() for matches in places if len(matches) < SAMPLE_ROWS for match in matches]

    def take_excerpts(self) -> list[Row]:
        """Remove and return the rows about each possible note or summary, to be judged as a short file's are."""
        if not (suspects := self._suspects()):
            return []
        codes = np.frombuffer(self.content, np.uint8)
        ends = np.flatnonzero(codes == ord("\n")) + 1
        if len(ends) > len(self.lines):  # some are inside quoted cells
            ends = ends[np.flatnonzero(codes == ord('"')).searchsorted(ends) % 2 == 0]
        near = ends.searchsorted(suspects, "right")[:, None] + np.arange(-_CONTEXT, _CONTEXT + 1)
        taken = np.unique(near.clip(0, len(ends) - 1))
        starts, stops = np.where(taken, ends[taken - 1], 0).tolist(), ends[taken].tolist()
        texts = (self.content[start:stop].decode() for start, stop in zip(starts, stops, strict=True))
        records = csv.reader(texts, delimiter=self.separator, skipinitialspace=True)
        rows = [Row(self.lines[i], tuple(map(str.strip, cells))) for i, cells in zip(taken, records, strict=True)]
        self.content = b"".join(self.content[a:b] for a, b in zip([0, *stops], [*starts, None], strict=True))
        lines = np.arange(len(ends)) + self.first_line if isinstance(self.lines, range) else self.lines
        self.lines = array.array("q", np.delete(lines, taken).tobytes())
        return [row for row in rows if any(row.cells)]

    def _read(self, positions: list[int], **options: Any) -> Any:
        import pandas as pd

        if not self.lines:
            return pd.DataFrame(columns=positions, dtype=options["dtype"])
        layout = {"sep": self.separator, "header": None, "names": range(self._width), "usecols": positions}
        exact = {"skipinitialspace": True, "skip_blank_lines": False, "keep_default_na": False}
        return pd.read_csv(io.BytesIO(self.content), **layout, **exact, **options)

    def _read_floats(self, positions: list[int], decimal: str) -> None:
        frame = self._read(positions, dtype=np.float64, decimal=decimal, na_values=list(MISSING_NUMBERS))
        for position in positions:
            values = frame[position].to_numpy()
            self._floats[position, decimal] = None if np.isinf(values).any() else values

    def floats(self, position: int, decimal: str, numeric: list[int]) -> np.ndarray | None:
        """A column of plain finite numbers, or None if it holds anything else.

        Each reading splits every line, so a third column brings with it all those that seem `numeric`.
        """
        if self._has_tiny_numbers:
            return None
        if len(self._floats) == 2 and (position, decimal) not in self._floats:
            with contextlib.suppress(ValueError):
                self._read_floats(numeric, decimal)
        if (position, decimal) not in self._floats:
            self._floats[position, decimal] = None
            with contextlib.suppress(ValueError):
                self._read_floats([position], decimal)
        return self._floats[position, decimal]

    @functools.cached_property
    def _has_tiny_numbers(self) -> bool:
        """pandas' parser keeps 17 digits, and counts leading zeros among them."""
        return b"0" * 7 in self.content and re.search(rb"[.,]0{7}(?=0*[1-9])\d{10}", self.content) is not None

    def texts(self, position: int, seen: list[str]) -> Coded:
        """A column as text. `seen` are its distinct cells at the file's ends.

        pandas codes a few labels quickly as it reads, but may turn them into numbers, and so 01 into 1.
        """
        if len(seen) < SAMPLE_ROWS // 2:
            with contextlib.suppress(TypeError):  # if parts of the column are given different types
                cells = self._read([position], dtype="category", na_filter=False)[position].array
                levels = cells.categories.tolist()
                if all(isinstance(level, str) for level in levels) or set(map(str, levels)) == set(seen):
                    return Coded(cells.codes, levels).renamed([str(level).strip() or None for level in levels])
        return factorize(self._read([position], dtype=object, na_filter=False)[position])
