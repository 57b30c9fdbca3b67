"""Short chains from which a strong term is barred.

A chain almost never stays without a strong term, so it would neither measure that term's Bayes
factor nor find other terms that together replace it. Chains that may not take the term do both.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ipjax.selection.averages import STRONG, Averages, Met, chances, largest_gap
from ipjax.selection.ensemble import Ensemble
from ipjax.selection.moves import Sums, Visits
from ipjax.selection.posterior import Estimate, probability_of

_CHAINS, _BLOCKS = 8, 3  # for each term; the first block is burn-in
# Short runs miss rare models, which their spread cannot show. Against enumeration, that moved log odds by less.
_UNSEEN = 0.01


class Barred:
    """What the chains without each term found; NaN for a term that has not been barred."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble, terms = ensemble, len(ensemble.space.terms)
        self.log_mass = Estimate(np.full(terms, np.nan), np.full(terms, np.nan))  # of the models without the term
        self.probabilities = np.full((terms, terms), np.nan)  # of the other terms in those models
        self.visits: list[Visits] = []
        self.best: list[tuple[float, np.ndarray]] = []  # each run's best model, after its log mass

    def run(self, found: Averages, members: np.ndarray, progress: Callable[..., Any]) -> None:
        """Bar each term that is strong in `found` and was not barred before, starting from these models."""
        (count, terms), ensemble = members.shape, self.ensemble
        strong = np.flatnonzero((found.probability > STRONG) & np.isnan(self.probabilities[:, 0]))
        report, at_once = progress("models without each strong term", len(strong)), count // _CHAINS
        for group in (strong[start : start + at_once] for start in range(0, len(strong), at_once)):
            own_term = np.resize(group, count)
            barred = np.eye(terms, dtype=bool)[own_term]
            blocks = [ensemble.block(ensemble.started(members & ~barred & ~ensemble.space.needs.T[own_term]), barred)]
            while len(blocks) < _BLOCKS:
                blocks.append(ensemble.block(blocks[-1].members, barred))
            self.visits += (visits := [block.visits for block in blocks[1:]])
            for term in group:
                met = Met(visits, own_term == term)
                averages = Averages([Sums(*(part[own_term == term] for part in block.sums)) for block in blocks[1:]])
                self.log_mass.value[term], self.log_mass.se[term] = met.log_total()
                self.probabilities[term] = averages.mean(averages.sums.members)[0]
                self.best.append((met.log_mass.max(), met.members(met.log_mass.argmax(), terms)))
            report(len(group))

    def joined(self, found: Averages, log_total: Estimate) -> tuple[Estimate, np.ndarray, float]:
        """Each term's log odds, whether they are resolved, and how far the barred chains contradict the main ones.

        Either estimate can fail only by missing models without the term, so where they clash the lower is right.
        """
        direct = found.log_odds
        log_odds = np.log(np.maximum(found.probability, 1e-300)) + log_total.value - self.log_mass.value
        barred = Estimate(log_odds, np.hypot(log_total.se, self.log_mass.se))
        with np.errstate(invalid="ignore"):
            clash = np.abs(barred.value - direct.value) > 3 * np.hypot(barred.se, direct.se)
        better = ~found.resolved | np.where(clash, barred.value < direct.value, barred.se < direct.se)
        taken = better & np.isfinite(barred.value)
        value, se = (np.where(taken, *parts) for parts in zip(barred, direct, strict=True))

        # The mass that the main chains missed also holds other terms, whose errors must allow for it.
        missed = np.abs(probability_of(-barred.value) - probability_of(-direct.value))
        shifts = np.nan_to_num(missed[:, None] * np.abs(self.probabilities - found.probability)).max(0)
        strong = found.probability > STRONG
        unseen = np.where(strong, _UNSEEN, np.log1p(shifts / np.maximum(found.spread, 1e-300)))
        return (
            Estimate(value, np.hypot(se, unseen)),
            found.resolved | taken,
            largest_gap(chances(direct), chances(barred)),
        )
