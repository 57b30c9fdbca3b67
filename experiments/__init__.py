"""The tables and figures of the two papers, and three further studies. Run them with `python -m experiments`.

Each module has one function, `run`, which returns an `Output`. The papers are Cano, Salmerón and Robert (2008) and
Cano and Salmerón (2013); tables and figures are numbered as in the second.
"""

NAMES = (
    "table_1",
    "figure_1",
    "figure_2",
    "table_2",
    "unconstrained",
    "figure_3",
    "table_3",
    "table_4",
    "figure_4",
    "random_walks",
    "sensitivity",
    "shapes",
    "consistency",
)
