"""The capability of a model whose draws come from numerical inversion, and so are not exact."""

import abc
from collections.abc import Iterator

from ipjax.core.constraint import Constraint
from ipjax.core.pair import Pair
from ipjax.core.vectorised import VectorisedModel


class Approximate(VectorisedModel):
    @abc.abstractmethod
    def grid_error(self, constraint: Constraint) -> float:
        """What its grids add to the error of log BF10, as measured in this set. It refuses an improper posterior."""

    @property
    @abc.abstractmethod
    def costly_marginal(self) -> bool:
        """Whether mᴺ(x) is most of a step's cost, so that an estimator should ask for it only at the chain's own x."""


def approximate_models(pair: Pair) -> Iterator[Approximate]:
    return (model for model in (pair.null, pair.alternative) if isinstance(model, Approximate))
