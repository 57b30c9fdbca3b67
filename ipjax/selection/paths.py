"""Stepwise searches, which give the chains their starts and polish the best model that they found."""

from collections.abc import Callable, Iterator

import numpy as np

from ipjax.selection import sweeps
from ipjax.selection.space import ModelSpace
from ipjax.selection.sweeps import Neighbours, Swept, Target
from ipjax.selection.table import EvidenceTable

# A start's rough log mass may fall short of the best by the sum of three margins.
_MARGIN = 15.0
_PER_COLUMN = 0.2  # of the best model: about what the rough evidence was seen to overstate
_PER_CHOICE = 0.3  # for each term that is in, or out if those are fewer: the mass of the similar models
_SHAKES = 8  # random flips of each start

Score = Callable[[Neighbours, np.ndarray], np.ndarray]


def _steps(
    space: ModelSpace, target: Target, members: np.ndarray, score: Score, most: int
) -> Iterator[tuple[np.ndarray, float]]:
    """Flip the term with the best score, for as long as one is finite. Yields each model and its score."""
    swept = Swept.of(target, members, space.widths)
    for _ in range(most):
        near = sweeps.neighbours(target, swept, space.widths)
        scores = np.where(near.allowed, score(near, swept.members), -np.inf)
        if not np.isfinite(best := scores.max()):
            return
        swept = swept.flipped(scores.argmax(), 0, space.widths).settled()
        yield swept.members, best


def starts(
    space: ModelSpace, target: Target, has_evidence: bool, chains: int, random: np.random.Generator
) -> np.ndarray:
    """Models spread over the plausible sizes, from forward selection and from backward elimination.

    Many small effects can make a large model best although no small one leads there, and a chain
    would not cross that valley. The paths are ranked by the closed form of a g prior, with the best g
    that the training sample's information allows, so that the evidence is solved only where it matters.
    """
    count = len(space.terms)

    def rough(near: Neighbours) -> np.ndarray:
        f_ratio = np.expm1(near.x) * (target.df - near.columns) / np.maximum(near.columns, 1)
        g = np.maximum(target.df / (near.columns + 1), f_ratio - 1)
        log_bf10 = -near.columns / 2 * np.log1p(g) - target.df / 2 * np.log((1 + g * np.exp(-near.x)) / (1 + g))
        return log_bf10 + target.log_prior[near.size] if has_evidence else random.random(count)

    path = [(np.zeros(count, bool), target.log_prior[0] * has_evidence)]
    path += _steps(space, target, path[0][0], lambda near, members: np.where(members, -np.inf, rough(near)), count)
    path += _steps(space, target, path[-1][0], lambda near, members: np.where(members, rough(near), -np.inf), count)
    models, scores = (np.array(part) for part in zip(*path, strict=True))
    sizes, best_columns = models.sum(1), models[scores.argmax()] @ np.array(space.widths)
    margin = _MARGIN + _PER_COLUMN * best_columns + _PER_CHOICE * np.minimum(sizes, count - sizes)
    plausible = models[scores + margin >= scores.max()]
    chosen = random.permutation(plausible[np.linspace(0, len(plausible) - 1, chains).round().astype(int)])

    def shaken(start: np.ndarray) -> np.ndarray:
        steps = _steps(space, target, start, lambda near, members: random.random(count), _SHAKES)
        return [start, *(members for members, _ in steps)][-1]

    return np.array([shaken(start) for start in chosen])


def climb(
    space: ModelSpace, target: Target, table: EvidenceTable, members: np.ndarray, log_mass: float
) -> list[tuple[np.ndarray, float]]:
    """The better and better models that single flips lead to, with their log masses."""

    def score(near: Neighbours, members: np.ndarray) -> np.ndarray:
        return table.at(near.columns, near.x).log_bf10 + target.log_prior[near.size]

    found = []
    for better, higher in _steps(space, target, members, score, 2 * len(members)):
        if higher <= log_mass:
            break
        found.append((better, log_mass := higher))
    return found
