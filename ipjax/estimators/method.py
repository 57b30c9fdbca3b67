"""Which estimator runs, and in what shape."""

from typing import Literal, NamedTuple

Estimator = Literal["solved", "exact", "closed-form", "two-sided", "bridge", "rao-blackwell", "ergodic", "idle"]
CHAINLESS = "solved", "exact", "closed-form"


class Method(NamedTuple):
    """All that decides the compiled code, apart from the problem's structure."""

    estimator: Estimator
    replicates: int
    lanes: int
    refinement: int = 1
    table: Literal["chains", "sampled", "integrated"] = "chains"  # the last two are the ways of `transfer`

    @property
    def chains(self) -> int:
        return self.replicates * self.lanes

    @property
    def solved(self) -> bool:
        return self.table != "chains"

    @property
    def table_error(self) -> float:
        """Of the table's bins and nodes, in log BF10, as measured against finer ones. No replicate shows it."""
        return 1e-4 / self.refinement**4 if self.estimator == "two-sided" else 0.0
