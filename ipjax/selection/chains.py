"""Many chains over the models, run until the inclusion probabilities are precise.

After a short pilot, and chains from which each strong term is barred, the main chains run in
blocks, and between blocks they jump among the best models that any of those met.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ipjax import quality
from ipjax.selection import paths
from ipjax.selection.averages import Averages, Jumps, Met, chances, largest_gap
from ipjax.selection.barred import Barred
from ipjax.selection.ensemble import Block, Ensemble
from ipjax.selection.moves import BLOCK
from ipjax.selection.posterior import BestModels, ChainDiagnostics, Estimate, ModelPosterior, Triangle
from ipjax.selection.space import ModelSpace
from ipjax.selection.table import EvidenceTable

CHAINS = 32
TARGET_SE = 0.003  # of each inclusion probability
DEFAULT_STEPS = 2**20  # in all: the budget of a default call
MOST_STEPS = 2**23  # in all; every visit is kept, in about 50 bytes
LARGEST_DRIFT = 5.0  # the largest of 200 t values passes this about once in 200 runs
_FIRST_BLOCKS = 8


class Plan(NamedTuple):
    key: np.ndarray
    chains: int
    steps: int | None  # of each chain; None runs until `target_se` is met or `budget` is spent
    target_se: float
    budget: int


def _best_models(ensemble: Ensemble, met: Met, log_total: Estimate, keep: int, error: float) -> BestModels:
    order = np.argsort(-met.log_mass, kind="stable")[:keep]
    listed = list(zip(met.members(order, len(ensemble.space.terms)), met.log_mass[order], strict=True))
    start, log_mass = listed[0]
    better = paths.climb(ensemble.space, ensemble.target, ensemble.table, start, log_mass + 1e-6)
    members, log_masses = map(np.array, zip(*[*reversed(better), *listed][:keep], strict=True))
    own_error = ensemble.table.cells.error.max(1)[members @ np.array(ensemble.space.widths)]
    log_bf10 = Estimate(log_masses - ensemble.space.log_prior[members.sum(1)], own_error)
    log_probability = np.minimum(log_masses - log_total.value, 0)
    return BestModels(members, log_bf10, Estimate(log_probability, np.hypot(log_total.se, own_error + error)))


def _diagnosed(blocks: list[Block], df: int) -> tuple[Averages, ChainDiagnostics]:
    kept = blocks[len(blocks) // 4 :]
    sums = [block.sums for block in kept]
    whole = Averages(sums)
    early, late = (chances(Averages(half).log_odds) for half in (sums[: len(sums) // 2], sums[len(sums) // 2 :]))
    return whole, ChainDiagnostics(
        chains=len(whole.time),
        steps=len(blocks) * BLOCK,
        burn_in=(len(blocks) - len(kept)) * BLOCK,
        rhat=whole.rhat,
        drift=max(largest_gap(early, late), largest_gap(late, early)),
        rounding=float(np.max([block.faults.rounding for block in kept]) * df / 2),
    )


def sample_models(
    space: ModelSpace, triangle: Triangle, table: EvidenceTable, keep: int, plan: Plan, progress: Callable[..., Any]
) -> ModelPosterior:
    """The posterior as the chains estimate it, with the `keep` best models that they met."""
    ensemble, random = Ensemble(space, triangle, table, plan.key), np.random.default_rng(plan.key)
    starts = ensemble.started(paths.starts(space, ensemble.target, table.width is not None, plan.chains, random))
    pilot, barred = ensemble.block(ensemble.block(starts).members), Barred(ensemble)
    barred.run(Averages([pilot.sums]), pilot.members, progress)
    jumps = Jumps(Met([pilot.visits, *barred.visits]), len(space.terms))
    # Where no model recurs there are no jumps, but a chain that starts in another mode still shows in R-hat.
    others = [model for _, model in sorted(barred.best, key=lambda best: -best[0])[: plan.chains // 2]]
    members = np.vstack([*others, pilot.members[len(others) :]])

    most = max(plan.budget // (plan.chains * BLOCK), 4) if plan.steps is None else -(-plan.steps // BLOCK)
    wanted, blocks = min(_FIRST_BLOCKS, most) if plan.steps is None else most, list[Block]()
    while True:
        report = progress("chains over models", wanted - len(blocks))
        while len(blocks) < wanted:
            blocks.append(ensemble.block(jumps.moved(blocks[-1].members if blocks else members, random)))
            report(1)
        found, diagnostics = _diagnosed(blocks, triangle.df)
        shortfall = (found.probability_se.max() / plan.target_se) ** 2
        settled = diagnostics.rhat <= quality.LARGEST_RHAT and diagnostics.drift <= LARGEST_DRIFT
        if wanted == most or (settled and shortfall <= 1):
            break
        wanted = min(math.ceil(wanted * np.clip(1.2 * shortfall, 1.5, 4)), most)

    met = Met([block.visits for block in blocks[diagnostics.burn_in // BLOCK :]])
    log_total = met.log_total()
    barred.run(found, blocks[-1].members, progress)  # a pilot that was split between modes hid some strong terms
    log_odds, resolved, gap = barred.joined(found, log_total)
    error = float(found.mean(found.sums.error)[0]) + diagnostics.rounding * (table.width is not None)
    log_odds = Estimate(log_odds.value, np.hypot(log_odds.se, 2 * error))
    hidden = triangle.is_complete and (ensemble.collinear or ensemble.perfect)
    coefficients, deviations = (part / ensemble.lengths[:-1] for part in found.mean(found.sums.coefficients))
    return ModelPosterior(
        log_odds=log_odds,
        probability_se=chances(log_odds).se,
        resolved=resolved,
        derivative=found.derivative(),
        coefficients=coefficients,
        deviations=np.vstack([deviations * (1 - 1 / plan.chains) ** -0.5, error * coefficients]),
        best=_best_models(ensemble, met, log_total, keep, error),
        left_out=0 if triangle.is_complete else max(space.too_wide(triangle.df), 1),
        perfect_fits=int(ensemble.perfect and not triangle.is_complete),
        diagnostics=diagnostics._replace(
            drift=max(diagnostics.drift, gap), rounding=np.inf if hidden else diagnostics.rounding
        ),
    )
