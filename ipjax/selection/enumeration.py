"""Every model, by a walk over the binary tree that decides one term at each level.

A node holds the triangular factor of the undecided columns and the response. Taking a term drops
its rows and columns; leaving it drops its columns and restores the triangle by reflections. The
triangles shrink as the nodes multiply, so a model costs a few dozen operations, and no
cross-product is formed, so near-collinear columns keep their digits. On the way back each node
sums its models' posterior mass, and back-substitution turns the sums of later coefficients into
that of its own. The walk is depth first over blocks of nodes, so its memory is bounded.

It runs in NumPy: the arrays' shapes change at each level and depend on the data.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ipjax.selection.posterior import BestModels, Estimate, ModelPosterior, Triangle, probability_of
from ipjax.selection.space import ModelSpace
from ipjax.selection.table import EvidenceTable

MOST_MODELS = 2**25
MOST_TERMS = 64  # a model is one word of bits
_BLOCK = 2**17  # numbers in a block's triangles; the quickest size measured, as it fits a cache
_MOST_NODES = 2**13
_NOTHING = -1e300  # the log mass of no model; -inf would give NaN in a difference
# The quantities that are summed with each model's mass as the weight. The solver's error depends
# mostly on q, so to see how it moves the coefficients, it is given a sign that alternates with q.
_MASS, _SLOPE, _ERROR, _SLOPE_ERROR, _SIGNED_ERROR = range(5)


class _Nodes(NamedTuple):
    """The last axis runs over the nodes."""

    triangles: np.ndarray
    members: np.ndarray  # the terms taken, as bits
    columns: np.ndarray

    def some(self, which: Any) -> "_Nodes":
        return _Nodes(*(part[..., which] for part in self))


class _Sums(NamedTuple):
    """Over the models below each node, in units of exp(log_scale)."""

    log_scale: np.ndarray
    totals: np.ndarray  # (5, nodes)
    # (2, columns + 1, nodes): the undecided coefficients and then minus the shrinkage, so that a row
    # of the triangle times this vector is 0. The second set is weighted by the signed error.
    coefficients: np.ndarray

    def some(self, which: Any) -> "_Sums":
        return _Sums(*(part[..., which] for part in self))


def _joined(parts: list[Any]) -> Any:
    return type(parts[0])(*(np.concatenate(arrays, -1) for arrays in zip(*parts, strict=True)))


def _without(triangles: np.ndarray, width: int) -> np.ndarray:
    """The triangles less their first columns. Each remaining column then reaches `width` rows too low."""
    rest = triangles[:, width:].copy()
    size = rest.shape[1]
    for j in range(size):
        reflector, later = rest[j : j + width + 1, j], rest[j : j + width + 1, j + 1 :]
        length = np.copysign(np.sqrt(np.einsum("in,in->n", reflector, reflector)), reflector[0])
        if later.size:
            reflector[0] += length
            along = np.einsum("in,ijn->jn", reflector, later) / np.maximum(length * reflector[0], 1e-300)
            later -= reflector[:, None] * along
        reflector[0], reflector[1:] = -length, 0
    return rest[:size]


class _Walk:
    def __init__(
        self, space: ModelSpace, triangle: Triangle, table: EvidenceTable, keep: int, report: Callable[[float], object]
    ) -> None:
        self.space, self.triangle, self.table, self.keep, self.report = space, triangle, table, keep, report
        self.kept = self.perfect_fits = 0
        # For each term, the sums over the models without it and over those with it.
        self.log_scales = np.full((len(space.terms), 2), _NOTHING)
        self.totals = np.zeros((len(space.terms), 2, 5))
        self.best_members, self.best = np.zeros(0, np.uint64), np.zeros((3, 0))
        self.threshold = _NOTHING  # the log mass that a model must pass to be among the best

    def below(self, nodes: _Nodes, term: int) -> _Sums:
        count, most = len(nodes.members), min(max(_BLOCK // len(nodes.triangles) ** 2, 1), _MOST_NODES)
        if term == len(self.space.terms):
            return self._leaves(nodes)
        if count > most:
            size = -(-count // -(-count // most))
            return _joined([self.below(nodes.some(slice(i, i + size)), term) for i in range(0, count, size)])

        width, able = self.space.widths[term], self._able(nodes, term)
        taking = nodes.some(able)
        left = nodes._replace(triangles=_without(nodes.triangles, width))
        taken = _Nodes(taking.triangles[width:, width:], taking.members | np.uint64(1 << term), taking.columns + width)
        children = self.below(_joined([left, taken]), term + 1)
        without, within = children.some(slice(count)), children.some(slice(count, None))
        self._tally(term, 0, without)
        self._tally(term, 1, within)

        log_scale = without.log_scale.copy()
        log_scale[able] = np.maximum(log_scale[able], within.log_scale)
        share_without, share_within = np.exp(without.log_scale - log_scale), np.exp(within.log_scale - log_scale[able])
        totals = without.totals * share_without
        totals[:, able] += within.totals * share_within

        own = np.empty((2, len(nodes.triangles), len(share_within)))
        own[:, width:] = within.coefficients * share_within
        for j in reversed(range(width)):
            row = taking.triangles[j]
            own[:, j] = np.einsum("jn,kjn->kn", row[j + 1 :], own[:, j + 1 :]) / -row[j]
        coefficients = np.zeros((*own.shape[:2], count))
        coefficients[:, width:] = without.coefficients * share_without
        coefficients[..., able] += own
        return _Sums(log_scale, totals, coefficients)

    def _able(self, nodes: _Nodes, term: int) -> slice | np.ndarray:
        """The nodes that can take a term: they have its parents, and keep full rank and a residual."""
        width, start = self.space.widths[term], self.space.starts[term]
        parents = np.uint64(sum(1 << parent for parent in self.space.parents[term]))
        able = (nodes.members & parents == parents) & (nodes.columns + width < self.triangle.df)
        for j in range(width):
            able &= np.abs(nodes.triangles[j, j]) > self.triangle.least[start + j]
        return slice(None) if able.all() else np.flatnonzero(able)

    def _tally(self, term: int, side: int, sums: _Sums) -> None:
        earlier = self.log_scales[term, side]
        self.log_scales[term, side] = log_scale = sums.log_scale.max(initial=earlier)
        self.totals[term, side] *= np.exp(earlier - log_scale)
        self.totals[term, side] += np.einsum("kn,n->k", sums.totals, np.exp(sums.log_scale - log_scale))

    def _leaves(self, nodes: _Nodes) -> _Sums:
        residual, least = np.abs(nodes.triangles[0, 0]), self.triangle.least[-1]
        kept = residual > least
        found = self.table.at(nodes.columns, -2 * np.log(np.where(kept, np.minimum(residual, 1), 1)))
        log_mass = np.where(kept, found.log_bf10 + self.space.log_prior[np.bitwise_count(nodes.members)], _NOTHING)
        self.kept += int(kept.sum())
        self.perfect_fits += int((~kept).sum())
        self._keep_best(nodes.members, log_mass, found.log_bf10, found.error)
        self.report(len(kept))
        signed = np.where(nodes.columns & 1, found.error, -found.error)
        totals = np.stack([kept, found.slope, found.error, found.slope_error, signed])
        return _Sums(log_mass, totals, -np.stack([found.shrinkage, found.shrinkage * signed])[:, None])

    def _keep_best(self, members: np.ndarray, log_mass: np.ndarray, log_bf10: np.ndarray, error: np.ndarray) -> None:
        good = np.flatnonzero(log_mass > self.threshold)
        if not len(good):
            return
        self.best_members = np.append(self.best_members, members[good])
        self.best = np.hstack([self.best, [log_mass[good], log_bf10[good], error[good]]])
        if len(self.best_members) > 2 * self.keep:
            chosen = np.argpartition(-self.best[0], self.keep - 1)[: self.keep]
            self.best_members, self.best = self.best_members[chosen], self.best[:, chosen]
            self.threshold = self.best[0].min()

    def best_models(self, log_total: float, mean_error: float) -> BestModels:
        order = np.lexsort((self.best_members, -self.best[0]))[: self.keep]
        log_mass, log_bf10, error = self.best[:, order]
        members = self.best_members[order, None] >> np.arange(len(self.space.terms), dtype=np.uint64) & 1
        # A model's own error cancels from its probability as that nears 1.
        chance = np.exp(log_mass - log_total)
        se = np.maximum(error * (1 - 2 * chance) + mean_error, 0)
        return BestModels(members.astype(bool), Estimate(log_bf10, error), Estimate(log_mass - log_total, se))


def enumerate_models(
    space: ModelSpace, triangle: Triangle, table: EvidenceTable, keep: int, report: Callable[[float], object]
) -> ModelPosterior:
    """The exact posterior, with the `keep` best models. Its errors bound what the evidence's errors can do."""
    walk = _Walk(space, triangle, table, keep, report)
    root = walk.below(_Nodes(triangle.values[..., None], np.zeros(1, np.uint64), np.zeros(1, int)), 0)
    mass = root.totals[_MASS, 0]
    means, (coefficients, tilted) = root.totals[:, 0] / mass, root.coefficients[:, :-1, 0] / mass

    masses = walk.totals[..., _MASS]
    with np.errstate(divide="ignore"):  # a term that no model can hold has no mass
        log_odds = np.diff(np.log(masses) + walk.log_scales)[:, 0]
    given = walk.totals / np.where(masses > 0, masses, np.inf)[..., None]
    spread = probability_of(log_odds) * probability_of(-log_odds)
    se, slope = given[..., _ERROR].sum(1), np.diff(given[..., _SLOPE])[:, 0]
    return ModelPosterior(
        log_odds=Estimate(log_odds, se),
        probability_se=spread * se,
        resolved=np.isfinite(log_odds),
        derivative=Estimate(spread * slope, spread * (given[..., _SLOPE_ERROR].sum(1) + se * np.abs(slope))),
        coefficients=coefficients,
        deviations=np.stack([tilted - means[_SIGNED_ERROR] * coefficients, means[_ERROR] * coefficients]),
        best=walk.best_models(root.log_scale[0] + np.log(mass), means[_ERROR]),
        left_out=space.size - walk.kept,
        perfect_fits=walk.perfect_fits,
        diagnostics=None,
    )
