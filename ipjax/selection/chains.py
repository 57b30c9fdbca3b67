"""Many chains over the models, run until the inclusion probabilities are precise.

A chain almost never stays without a strong term, so it would neither measure that term's Bayes
factor nor find other terms that together replace it. So after a short pilot, a few chains are run
with each strong term barred. They give the mass of the models without it, and the main chains
then jump among the best models that any of them met.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax import quality
from ipjax.numerics.tracing import precisely
from ipjax.selection import moves, paths, sweeps
from ipjax.selection.averages import STRONG, Averages, Jumps, Met
from ipjax.selection.moves import BLOCK, Faults, Sums, Visits
from ipjax.selection.posterior import BestModels, ChainDiagnostics, Estimate, ModelPosterior, Triangle, probability_of
from ipjax.selection.space import ModelSpace
from ipjax.selection.sweeps import Target
from ipjax.selection.table import EvidenceTable

CHAINS = 32
TARGET_SE = 0.003  # of each inclusion probability
DEFAULT_STEPS = 2**20  # in all: the budget of a default call
MOST_STEPS = 2**23  # in all; every visit is kept, in about 50 bytes
LARGEST_DRIFT = 5.0  # the largest of 200 t values passes this about once in 200 runs
_FIRST_BLOCKS = 8
_AHEAD = 2  # columns on each side of those that a chain asked for, whose evidence is solved with them
_MOST_STRONG = 64  # terms that are barred in turn
_BARRED_CHAINS, _BARRED_BLOCKS = 8, 3  # for each strong term; the first block is burn-in
# Short runs miss rare models, which their spread cannot show. Against enumeration, that moved log odds by less than this.
_UNSEEN = 0.01


class Plan(NamedTuple):
    key: np.ndarray
    chains: int
    steps: int | None  # of each chain; None runs until `target_se` is met or `budget` is spent
    target_se: float
    budget: int


class _Block(NamedTuple):
    members: np.ndarray  # at its end
    sums: Sums
    visits: Visits
    faults: Faults


class _Barred(NamedTuple):
    """For each term, what the chains without it found; NaN for a term that was not barred."""

    log_mass: Estimate
    probabilities: np.ndarray  # (terms, terms): of the other terms' inclusion


class _Chains:
    def __init__(self, space: ModelSpace, triangle: Triangle, table: EvidenceTable, plan: Plan) -> None:
        self.space, self.table, self.plan = space, table, plan
        self.target, self.lengths = Target.of(space, triangle)
        self.random = np.random.default_rng(plan.key)
        self.blocks_run = 0
        self.collinear = self.perfect = False
        self.cells: Any = None

    def _solve(self, columns: np.ndarray, x: np.ndarray) -> None:
        nearby = np.clip(columns[:, None] + np.arange(-_AHEAD, _AHEAD + 1), 0, len(self.table.cells.error) - 1)
        self.table.solve(nearby.ravel(), np.repeat(x, nearby.shape[1]))
        with jax.enable_x64():
            self.cells = jax.tree.map(jax.numpy.array, self.table.cells)

    def started(self, members: np.ndarray) -> np.ndarray:
        residuals = np.array([sweeps.residual_share(self.target, start, self.space.widths) for start in members])
        self._solve(members @ np.array(self.space.widths), sweeps.x_of(self.target, residuals))
        return members

    def block(self, members: np.ndarray, barred: np.ndarray | None = None) -> _Block:
        """If it meets a model whose evidence is not solved yet, that is solved and the block is run again."""
        self.blocks_run += 1
        barred = np.zeros_like(members) if barred is None else barred
        while True:
            arguments = self.plan.key, self.blocks_run, members, barred, self.target, self.cells
            block = _Block(*precisely(lambda *given: moves.advance(*given, self.space.widths), *arguments))
            if not (unsolved := block.faults.unsolved_columns > 0).any():
                break
            before = np.isnan(self.table.cells.log_bf10[0]).sum()
            self._solve(block.faults.unsolved_columns[unsolved], block.faults.unsolved_x[unsolved])
            if np.isnan(self.table.cells.log_bf10[0]).sum() == before:
                break
        if unsolved.any() or not np.isfinite(block.sums.time).all():
            raise FloatingPointError(
                "rounding broke the chains, because some columns are nearly collinear; centre them, "
                "use poly() for powers, or leave one out"
            )
        self.collinear |= bool(block.faults.collinear.any())
        self.perfect |= bool(block.faults.perfect.any())
        return block

    def explore(self, members: np.ndarray, progress: Callable[..., Any]) -> tuple[np.ndarray, Jumps, _Barred]:
        """The main chains' starts and jumps, and what the models without each strong term hold."""
        count, terms = members.shape
        pilot = self.block(self.block(members).members)
        log_odds = Averages([pilot.sums]).log_odds.value
        strong = np.argsort(-log_odds, kind="stable")[: min((probability_of(log_odds) > STRONG).sum(), _MOST_STRONG)]
        visits, ends, without = [pilot.visits], [], np.full((2, terms), np.nan)
        probabilities = np.full((terms, terms), np.nan)
        at_once = count // _BARRED_CHAINS
        report = progress("models without each strong term", len(strong))
        for group in (strong[start : start + at_once] for start in range(0, len(strong), at_once)):
            barred_term = np.resize(group, count)
            barred = np.eye(terms, dtype=bool)[barred_term]
            blocks = [self.block(self.started(pilot.members & ~barred & ~self.space.needs.T[barred_term]), barred)]
            while len(blocks) < _BARRED_BLOCKS:
                blocks.append(self.block(blocks[-1].members, barred))
            visits += (kept := [block.visits for block in blocks[1:]])
            for term in group:
                met = Met(kept, barred_term == term)
                without[:, term] = met.log_total()
                own = [Sums(*(part[barred_term == term] for part in block.sums)) for block in blocks[1:]]
                averages = Averages(own)
                probabilities[term] = averages.mean(averages.sums.members)[0]
                ends.append((met.log_mass.max(), met.members(met.log_mass.argmax(), terms)))
            report(len(group))
        # Where no model recurs there are no jumps, but a chain that starts in another mode still shows in R-hat.
        others = [start for _, start in sorted(ends, key=lambda end: -end[0])[: count // 2]]
        starts = np.vstack([*others, pilot.members[len(others) :]])
        return starts, Jumps(Met(visits), terms), _Barred(Estimate(*without), probabilities)

    def best_models(self, met: Met, log_total: Estimate, keep: int, error: float) -> BestModels:
        order = np.argsort(-met.log_mass, kind="stable")[:keep]
        listed = list(zip(met.members(order, len(self.space.terms)), met.log_mass[order], strict=True))
        start, log_mass = listed[0]
        better = paths.climb(self.space, self.target, self.table, start, log_mass + 1e-6)
        members, log_masses = map(np.array, zip(*[*reversed(better), *listed][:keep], strict=True))
        own_error = self.table.cells.error.max(1)[members @ np.array(self.space.widths)]
        log_bf10 = Estimate(log_masses - self.space.log_prior[members.sum(1)], own_error)
        log_probability = np.minimum(log_masses - log_total.value, 0)
        return BestModels(members, log_bf10, Estimate(log_probability, np.hypot(log_total.se, own_error + error)))


def _largest_gap(first: Estimate, second: Estimate) -> float:
    """Between two sets of probabilities, in standard errors. The floor keeps gaps too small to matter from counting."""
    return float(np.nanmax(np.append((first.value - second.value) / (np.hypot(first.se, second.se) + 5e-4), 0)))


def _chances(log_odds: Estimate) -> Estimate:
    probability = probability_of(log_odds.value)
    return Estimate(probability, probability * probability_of(-log_odds.value) * log_odds.se)


def _diagnosed(blocks: list[_Block], df: int) -> tuple[Averages, ChainDiagnostics]:
    kept = blocks[len(blocks) // 4 :]
    sums = [block.sums for block in kept]
    whole = Averages(sums)
    early, late = (_chances(Averages(half).log_odds) for half in (sums[: len(sums) // 2], sums[len(sums) // 2 :]))
    return whole, ChainDiagnostics(
        chains=len(whole.time),
        steps=len(blocks) * BLOCK,
        burn_in=(len(blocks) - len(kept)) * BLOCK,
        rhat=whole.rhat,
        drift=max(_largest_gap(early, late), _largest_gap(late, early)),
        rounding=float(np.max([block.faults.rounding for block in kept]) * df / 2),
    )


def _with_barred(found: Averages, log_total: Estimate, without: _Barred) -> tuple[Estimate, np.ndarray, float]:
    """Each term's log odds, whether they are resolved, and how far the barred chains contradict the main ones.

    Either estimate can fail only by missing models without the term, so where they clash the lower is right.
    """
    direct = found.log_odds
    log_odds = np.log(np.maximum(found.probability, 1e-300)) + log_total.value - without.log_mass.value
    barred = Estimate(log_odds, np.hypot(log_total.se, without.log_mass.se))
    with np.errstate(invalid="ignore"):
        clash = np.abs(barred.value - direct.value) > 3 * np.hypot(barred.se, direct.se)
    better = ~found.resolved | np.where(clash, barred.value < direct.value, barred.se < direct.se)
    taken = better & np.isfinite(barred.value)
    value, se = (np.where(taken, *parts) for parts in zip(barred, direct, strict=True))

    # The mass that the main chains missed also holds other terms, whose errors must allow for it.
    missed = np.abs(probability_of(-barred.value) - probability_of(-direct.value))
    shifts = np.nan_to_num(missed[:, None] * np.abs(without.probabilities - found.probability)).max(0)
    strong = found.probability > STRONG
    unseen = np.where(strong, _UNSEEN, np.log1p(shifts / np.maximum(found.spread, 1e-300)))
    return (
        Estimate(value, np.hypot(se, unseen)),
        found.resolved | taken,
        _largest_gap(_chances(direct), _chances(barred)),
    )


def sample_models(
    space: ModelSpace, triangle: Triangle, table: EvidenceTable, keep: int, plan: Plan, progress: Callable[..., Any]
) -> ModelPosterior:
    """The posterior as the chains estimate it, with the `keep` best models that they met."""
    chains = _Chains(space, triangle, table, plan)
    members = chains.started(paths.starts(space, chains.target, table.width is not None, plan.chains, chains.random))
    members, jumps, without = chains.explore(members, progress)

    most = max(plan.budget // (plan.chains * BLOCK), 4) if plan.steps is None else -(-plan.steps // BLOCK)
    wanted, blocks = min(_FIRST_BLOCKS, most) if plan.steps is None else most, list[_Block]()
    while True:
        report = progress("chains over models", wanted - len(blocks))
        while len(blocks) < wanted:
            blocks.append(chains.block(jumps.moved(blocks[-1].members if blocks else members, chains.random)))
            report(1)
        found, diagnostics = _diagnosed(blocks, triangle.df)
        shortfall = (found.probability_se.max() / plan.target_se) ** 2
        settled = diagnostics.rhat <= quality.LARGEST_RHAT and diagnostics.drift <= LARGEST_DRIFT
        if wanted == most or (settled and shortfall <= 1):
            break
        wanted = min(math.ceil(wanted * np.clip(1.2 * shortfall, 1.5, 4)), most)

    met = Met([block.visits for block in blocks[diagnostics.burn_in // BLOCK :]])
    log_total = met.log_total()
    log_odds, resolved, gap = _with_barred(found, log_total, without)
    error = float(found.mean(found.sums.error)[0]) + diagnostics.rounding * (table.width is not None)
    log_odds = Estimate(log_odds.value, np.hypot(log_odds.se, 2 * error))
    hidden = triangle.is_complete and (chains.collinear or chains.perfect)
    coefficients, deviations = (part / chains.lengths[:-1] for part in found.mean(found.sums.coefficients))
    return ModelPosterior(
        log_odds=log_odds,
        probability_se=_chances(log_odds).se,
        resolved=resolved,
        derivative=found.derivative(),
        coefficients=coefficients,
        deviations=np.vstack([deviations * (1 - 1 / plan.chains) ** -0.5, error * coefficients]),
        best=chains.best_models(met, log_total, keep, error),
        left_out=0 if triangle.is_complete else max(space.too_wide(triangle.df), 1),
        perfect_fits=int(chains.perfect and not triangle.is_complete),
        diagnostics=diagnostics._replace(
            drift=max(diagnostics.drift, gap), rounding=np.inf if hidden else diagnostics.rounding
        ),
    )
