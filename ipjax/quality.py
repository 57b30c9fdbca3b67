"""What a result says about its own quality, and the thresholds that make it reliable."""

from typing import NamedTuple

import numpy as np

from ipjax.numerics.tracing import Array, namespace

LARGEST_SE = 0.02
LARGEST_RHAT = 1.01
LEAST_ESS = 200
LEAST_REPLICATES = 7
LARGEST_WEIGHT = 0.02


class UnreliableWarning(UserWarning):
    """An estimate failed a diagnostic.

    To stop at the first one:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=ipjax.UnreliableWarning):
    ...     ipjax.ttest({"left": [0.9, 1.7, 2.2], "constant": [1, 1, 1]})  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ipjax.quality.UnreliableWarning: 1 of 2 Bayes factors are unreliable; for 'constant': ...
    """


class OutsideBoxWarning(UserWarning):
    """A chosen box leaves out observations.

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=ipjax.OutsideBoxWarning):
    ...     ipjax.ttest([0.9, 1.7, 2.2], constraint=ipjax.Box(2.0))
    Traceback (most recent call last):
    ipjax.quality.OutsideBoxWarning: the box leaves out observations; b = 2.2 would hold them
    """


def has_settled(rhat: Array, drift: Array) -> Array:
    return (rhat <= LARGEST_RHAT) & (drift <= 1)


class Diagnostics(NamedTuple):
    rhat: Array  # nested R-hat, between replicates with dispersed starts
    drift: Array  # the change between the two halves of the kept steps, as a multiple of what is tolerated
    ess: Array  # the effective sample size of the importance weights, for the worse model
    tail_weight: Array  # the largest single weight's share of the total
    effective_replicates: Array  # the same measure as ess, over whole replicates
    unresolved: Array  # 1 where the chain did not map the prior at the data's scale; 2 where float32 is too coarse

    def worst(self) -> "Diagnostics":
        """Over all the rows."""
        least = "ess", "effective_replicates"
        return Diagnostics(**{name: one.min() if name in least else one.max() for name, one in self._asdict().items()})

    @property
    def settled(self) -> Array:
        return has_settled(self.rhat, self.drift)

    @property
    def well_weighted(self) -> Array:
        many = (self.ess >= LEAST_ESS) & (self.effective_replicates >= LEAST_REPLICATES)
        return many & (self.tail_weight <= LARGEST_WEIGHT) & (self.unresolved == 0)


class Effort(NamedTuple):
    """What was run. A solved prior takes transitions, but no chains."""

    chains: Array
    steps: Array  # of each chain, burn-in included
    burn_in: Array
    transitions: Array
    points: Array  # at which the prior was integrated against the data

    @property
    def solved(self) -> Array:
        return (self.chains == 0) & (self.transitions > 0)


def spread_se(deviations: Array) -> Array:
    """The standard error of a mean, from the replicates' deviations along the last axis."""
    count = deviations.shape[-1]
    if isinstance(deviations, np.ndarray):  # with no temporary array, and in float64 whatever they are kept in
        squares = np.einsum("...i,...i", deviations, deviations, dtype=float)
    else:
        squares = (deviations * deviations).sum(-1)
    return namespace(deviations).sqrt(squares / (count * max(count - 1, 1)))


def complaints(diagnostics: Diagnostics, se: float, why_not_recurrent: str | None) -> list[str]:
    """Why one estimate is unreliable, and what to try. `why_not_recurrent` is set where the chain cannot settle."""
    if why_not_recurrent is not None:
        return [f"the chain is not settling: it has no stationary law in this set; {why_not_recurrent}"]
    more = "leave out chains= and steps=, raise them, or set target_se="
    found = []
    if not se < float("inf"):
        return ["the computation overflowed or met invalid data; try a box nearer to the data's scale"]
    if not diagnostics.settled:
        figures = f"nested R-hat {diagnostics.rhat:.3f}, drift {diagnostics.drift:.1f} times the tolerance"
        found.append(
            f"the chains have not settled ({figures}), so the burn-in is too short, or a scale slides toward zero "
            f"and needs a SpreadBox; try a narrower box, or {more}"
        )
    if diagnostics.unresolved == 2:
        found.append("float32 is too coarse for these data and this box; call outside the trace, or enable x64")
    elif diagnostics.unresolved:
        found.append(f"the chain did not reach the data's scale; try a box that holds the data closely, or {more}")
    elif not diagnostics.well_weighted:
        found.append(
            f"a few draws carry the estimate (effective sample size {diagnostics.ess:.0f}, in "
            f"{diagnostics.effective_replicates:.1f} effective replicates; the largest weight is "
            f"{diagnostics.tail_weight:.1%}); use the default estimator and box, or {more}"
        )
    if se > LARGEST_SE:
        exact = diagnostics.ess == float("inf")
        advice = "it comes from the quadrature of these data" if exact else f"ask for target_se={LARGEST_SE} or less"
        found.append(f"the standard error {se:.2g} is above {LARGEST_SE}; {advice}")
    return found
