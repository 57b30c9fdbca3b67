"""Estimates from chains over models. Each is a ratio of sums, and its standard error comes from the chains' spread."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ipjax import quality
from ipjax.selection.moves import Sums, Visits
from ipjax.selection.posterior import Estimate, probability_of

STRONG = 0.95  # the probability above which chains stay without a term too seldom to be trusted there
_LISTED = 2**14  # models that a chain can jump among


def stacked(blocks: list[Any], join: Callable[..., np.ndarray]) -> Any:
    return jax.tree.map(lambda *parts: join(parts), *blocks)


def se_of(deviations: np.ndarray) -> np.ndarray:
    """From each chain's share of an estimate's error, along the first axis."""
    return quality.spread_se(np.moveaxis(deviations, 0, -1)) * len(deviations)


def largest_gap(first: Estimate, second: Estimate) -> float:
    """Between two sets of probabilities, in standard errors. The floor keeps gaps too small to matter from counting."""
    return float(np.nanmax(np.append((first.value - second.value) / (np.hypot(first.se, second.se) + 5e-4), 0)))


def chances(log_odds: Estimate) -> Estimate:
    probability = probability_of(log_odds.value)
    return Estimate(probability, probability * probability_of(-log_odds.value) * log_odds.se)


def _many(shares: np.ndarray) -> np.ndarray:
    """Whether enough chains share a sum for their spread to measure its error."""
    return (shares**2).sum(0) <= 1 / min(quality.LEAST_REPLICATES, len(shares) / 2)


class Averages:
    """The chains' sums over some blocks."""

    def __init__(self, blocks: list[Sums]) -> None:
        whole = stacked(blocks, np.stack)
        self.sums = Sums(*(part.sum(0) for part in whole))._replace(log_sides=np.logaddexp.reduce(whole.log_sides))
        self.time = self.sums.time / self.sums.time.sum()
        log_sides = np.logaddexp.reduce(self.sums.log_sides)
        shares = np.exp(self.sums.log_sides - np.where(np.isfinite(log_sides), log_sides, 0))
        self.log_odds = Estimate(log_sides[1] - log_sides[0], se_of(shares[:, 1] - shares[:, 0]))
        self.probability = probability_of(self.log_odds.value)
        self.spread = self.probability * probability_of(-self.log_odds.value)
        self.probability_se = self.spread * self.log_odds.se
        # The odds of a term that is nearly always in can rest on a few far models, which one chain met.
        self.resolved = (_many(shares[:, 0]) | (self.probability < STRONG)) & np.isfinite(self.log_odds.value)

    def mean(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A posterior mean, and each chain's share of its error."""
        shares = sums / self.sums.time.sum()
        return shares.sum(0), shares - np.multiply.outer(self.time, shares.sum(0))

    @property
    def rhat(self) -> float:
        """Of each term's inclusion. The floor keeps a term that is nearly always in, or out, from deciding it."""
        between = len(self.time) * self.probability_se**2
        return float(np.sqrt(1 + between / np.maximum(self.spread - between, 0.02)).max())

    def derivative(self) -> Estimate:
        """The covariance of a term's inclusion with the model's d log BF10 / d log b."""
        (members, members_error), (slope, slope_error) = self.mean(self.sums.members), self.mean(self.sums.slope)
        product, product_error = self.mean(self.sums.members_slope)
        deviations = product_error - slope * members_error - np.outer(slope_error, members)
        solver = 2 * self.spread * self.mean(self.sums.slope_error)[0]
        return Estimate(product - members * slope, np.hypot(se_of(deviations), solver))


class Met:
    """The distinct models that some chains met in some blocks."""

    def __init__(self, blocks: list[Visits], chains: Any = slice(None)) -> None:
        visits = stacked(blocks, lambda parts: np.concatenate([part[chains] for part in parts], 1))
        packed = np.ascontiguousarray(visits.members).reshape(visits.time.size, -1)
        _, first, model = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
        self.time, self.model, self.packed = visits.time, model.reshape(visits.time.shape), packed[first]
        self.log_mass, self.log_frequency = visits.log_mass.ravel()[first], visits.log_frequency.ravel()[first]

    def members(self, models: np.ndarray, terms: int) -> np.ndarray:
        return np.unpackbits(self.packed[models], axis=-1, count=terms).astype(bool)

    def log_total(self) -> Estimate:
        """The log mass of all the models that these chains could reach; NaN if too few models recur.

        The models that one half of the chains met have a known mass, and the share of its time that
        the other half spends among them is that mass over the total.
        """
        top, shares, time = self.log_mass.max(), np.zeros(len(self.time)), self.time.sum(1)
        for half in 0, 1:
            met = np.bincount(self.model[1 - half :: 2].ravel(), minlength=len(self.packed)) > 0
            mass = max(np.exp(self.log_mass[met] - top).sum(), 1e-150)
            shares[half::2] = (self.time[half::2] * met[self.model[half::2]]).sum(1) / mass
        if not shares.any() or not _many(shares / shares.sum()):
            return Estimate(np.array(np.nan), np.array(np.nan))
        return Estimate(top + np.log(time.sum() / shares.sum()), se_of(shares / shares.sum() - time / time.sum()))


class Jumps:
    """Moves between modes that single flips seldom connect.

    A chain that stands on a listed model moves to one drawn from the list by its known frequency,
    which is a Gibbs step, so the posterior is kept.
    """

    def __init__(self, met: Met, terms: int) -> None:
        listed = np.argsort(-met.log_frequency, kind="stable")[:_LISTED]
        chances = np.exp(met.log_frequency[listed] - met.log_frequency.max())
        self.members, self.chances = met.members(listed, terms), chances / chances.sum()
        self.listed = {members.tobytes() for members in self.members}

    def moved(self, members: np.ndarray, random: np.random.Generator) -> np.ndarray:
        jumps = np.array([one.tobytes() in self.listed for one in members])
        return np.where(jumps[:, None], random.choice(self.members, len(members), p=self.chances), members)
