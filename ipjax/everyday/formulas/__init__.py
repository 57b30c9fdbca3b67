"""From formulas and a table to a response and design matrices.

A formula is never run as Python. `terms` and `factors` read its text, once; `functions` lists all
that it may call; `frames` evaluates it on a table's complete `rows`; and `designs` codes the terms
as columns, in any block of rows.
"""

from ipjax.everyday.formulas.designs import Design
from ipjax.everyday.formulas.frames import ModelFrame, columns_used, model_frame
from ipjax.everyday.formulas.rows import column_names
from ipjax.everyday.formulas.terms import Formula, Term, parse, spelling

__all__ = [
    "Design",
    "Formula",
    "ModelFrame",
    "Term",
    "column_names",
    "columns_used",
    "model_frame",
    "parse",
    "spelling",
]
