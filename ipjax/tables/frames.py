"""Formats that store their columns' types, through pandas' readers."""

import contextlib
import dataclasses
import functools
import io
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipjax import columns
from ipjax.levels import Coded, factorize, is_categorical
from ipjax.tables.rows import Reading
from ipjax.tables.table import FileColumn, Table

_SIGNATURES = {b"$FL2": "SPSS", b"$FL3": "SPSS", b"<stata_dta>": "Stata", b"PAR1": "Parquet"}
_SUFFIXES = {".sav": "SPSS", ".zsav": "SPSS", ".dta": "Stata", ".parquet": "Parquet"}


@dataclasses.dataclass
class _TypedColumn(FileColumn):
    """SPSS and Stata store numbers, some or all of which may have labels."""

    name: str
    stored: Any
    labelled: Callable[[], Any]

    def numbers(self) -> columns.Column:
        return columns.as_numbers(self.stored, self.name)

    def labels(self) -> Coded:
        return columns.coded_labels(self.labelled(), self.name)

    def meaning(self) -> columns.Column:
        """Labels on a few values, such as the ends of a scale, leave the column numbers."""
        labelled = self.labelled()
        all_named = is_categorical(labelled) and all(isinstance(one, str) for one in factorize(labelled).levels)
        return columns.interpret(labelled if all_named else self.stored, self.name)

    def sample(self) -> list[str]:
        return [str(value).removesuffix(".0") for value in self.labelled().dropna()[:200]]


def kind_of(content: bytes, suffix: str) -> str | None:
    signed = next((kind for signature, kind in _SIGNATURES.items() if content.startswith(signature)), None)
    return signed or (_SUFFIXES.get(suffix) if b"\0" in content[:200] else None)  # older Stata files have no signature


def read(content: bytes, kind: str, reading: Reading) -> Table:
    if reading.header_line is not None or reading.last_line is not None:
        raise ValueError(f"{reading.origin} is in {kind} format, which has no lines for --header-line or --last-line")
    frame = _frame(content, kind, reading.origin, labelled=False)
    if frame.empty:
        raise ValueError(f"{reading.origin} has column names but no data")

    @functools.cache
    def all_labelled() -> Any:
        with contextlib.suppress(ValueError):  # pandas refuses the whole file if one column repeats a label
            return frame if kind == "Parquet" else _frame(content, kind, reading.origin, True)

    @functools.cache
    def labelled(position: int) -> Any:
        if all_labelled() is not None:
            return all_labelled().iloc[:, position]
        return _frame(content, kind, reading.origin, True, [frame.columns[position]]).iloc[:, 0]

    def column(position: int) -> _TypedColumn:
        return _TypedColumn(str(frame.columns[position]), frame.iloc[:, position], lambda: labelled(position))

    return Table([column(position) for position in range(frame.shape[1])])


def _frame(content: bytes, kind: str, origin: str, labelled: bool, only: list[str] | None = None) -> Any:
    import pandas as pd

    try:
        if kind == "Parquet":
            frame = pd.read_parquet(io.BytesIO(content))
            return frame.reset_index() if any(frame.index.names) else frame
        if kind == "Stata":
            with warnings.catch_warnings(action="ignore"):
                return pd.read_stata(io.BytesIO(content), convert_categoricals=labelled, columns=only)
        with tempfile.TemporaryDirectory() as folder:  # this reader takes only a path
            path = Path(folder) / "table.sav"
            path.write_bytes(content)
            return pd.read_spss(path, only, convert_categoricals=labelled)
    except ImportError:
        package = "pyarrow" if kind == "Parquet" else "pyreadstat"
        raise ValueError(
            f"{origin} is in {kind} format; to read it, pip install {package} (the extra {kind.lower()})"
        ) from None
    except Exception as error:  # each reader has errors of its own
        raise ValueError(f"{origin} is not a readable {kind} file ({error})") from None
