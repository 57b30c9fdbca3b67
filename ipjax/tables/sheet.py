"""What the readers of text and of workbooks hand on."""

import dataclasses

from ipjax.tables.bulk import Bulk
from ipjax.tables.rows import Row


@dataclasses.dataclass
class Sheet:
    """The rows that are not blank, with the cues that the file's format gives."""

    rows: list[Row]
    likely_decimal: str | None = "."  # the mark that is taken for a decimal one in a number such as 1.234
    comments: list[Row] = dataclasses.field(default_factory=list)  # without their #
    numbers_as_text: set[int] = dataclasses.field(default_factory=set)  # lines with a number quoted or typed as text
    totals: set[int] = dataclasses.field(default_factory=set)  # lines with a formula that sums up its own column
    merged: dict[int, int] = dataclasses.field(default_factory=dict)  # by position, a line merged with the one above
    spaced: bool = False  # spaces separate the columns, so a title splits into many cells
    row_names: bool = False  # the header may lack a name for the first column, as R writes it
    middle: Bulk | None = None  # of a long file, whose ends alone are in `rows`
