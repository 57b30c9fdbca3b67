"""Normal linear models, reduced to the columns that they do not share and solved in a ball."""

from typing import Any

from ipjax.models.linear.reduced import ReducedModel

LinearModel: Any = ReducedModel  # for estimators/splitting.py, whose branch for it no pair now reaches
