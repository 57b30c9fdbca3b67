"""Many chains over the models, run until the inclusion probabilities are precise.

Every estimate is a ratio of sums over the chains, and its standard error comes from their spread.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ipjax import quality
from ipjax.numerics.tracing import precisely
from ipjax.selection import moves, paths
from ipjax.selection.moves import BLOCK, Sums, Target, Visits
from ipjax.selection.posterior import BestModels, ChainDiagnostics, Estimate, ModelPosterior, Triangle, probability_of
from ipjax.selection.space import ModelSpace
from ipjax.selection.table import EvidenceTable

CHAINS = 32
TARGET_SE = 0.003  # of each inclusion probability
DEFAULT_STEPS = 2**20  # in all: the budget of a default call
MOST_STEPS = 2**23  # in all; every visit is kept, in about 40 bytes
LARGEST_DRIFT = 5.0  # the largest of 200 t values passes this about once in 200 runs
_FIRST_BLOCKS = 8
_AHEAD = 3  # columns beyond those that a chain asked for, whose evidence is solved with them


class Plan(NamedTuple):
    key: np.ndarray
    chains: int
    steps: int | None  # of each chain; None runs until `target_se` is met or `budget` is spent
    target_se: float
    budget: int


def _stacked(blocks: list[Any], join: Callable[..., np.ndarray]) -> Any:
    return jax.tree.map(lambda *parts: join(parts), *blocks)


def _se(deviations: np.ndarray) -> np.ndarray:
    """From each chain's share of an estimate's error, along the first axis."""
    return quality.spread_se(np.moveaxis(deviations, 0, -1)) * len(deviations)


class _Averages:
    """The chains' sums over some blocks."""

    def __init__(self, blocks: list[Sums]) -> None:
        stacked = _stacked(blocks, np.stack)
        self.sums = Sums(*(part.sum(0) for part in stacked))._replace(log_sides=np.logaddexp.reduce(stacked.log_sides))
        self.time = self.sums.time / self.sums.time.sum()
        log_sides = np.logaddexp.reduce(self.sums.log_sides)
        shares = np.exp(self.sums.log_sides - np.where(np.isfinite(log_sides), log_sides, 0))
        self.log_odds = Estimate(log_sides[1] - log_sides[0], _se(shares[:, 1] - shares[:, 0]))
        self.probability = probability_of(self.log_odds.value)
        self.spread = self.probability * probability_of(-self.log_odds.value)
        self.probability_se = self.spread * self.log_odds.se
        many_chains = ((shares**2).sum(0) <= 1 / min(quality.LEAST_REPLICATES, len(shares) / 2)).all(0)
        self.resolved = many_chains & np.isfinite(self.log_odds.value)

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
        return Estimate(product - members * slope, np.hypot(_se(deviations), solver))


class _Chains:
    def __init__(self, space: ModelSpace, triangle: Triangle, table: EvidenceTable, plan: Plan) -> None:
        self.space, self.table, self.plan = space, table, plan
        self.target, self.lengths = Target.of(space, triangle)
        random = np.random.default_rng(plan.key)
        self.members = paths.starts(space, self.target, table.width is not None, plan.chains, random)
        self.sums: list[Sums] = []
        self.visits: list[Visits] = []
        self.roundings: list[float] = []
        self.collinear = self.perfect = False
        residuals = np.array([moves.swept(self.target, start, space.widths)[-1, -1] for start in self.members])
        self._solve(self.members @ np.array(space.widths), moves.x_of(self.target, residuals))

    def _solve(self, columns: np.ndarray, x: np.ndarray) -> None:
        nearby = np.clip(columns[:, None] + np.arange(-_AHEAD, _AHEAD + 1), 0, len(self.table.cells.error) - 1)
        self.table.solve(nearby.ravel(), np.repeat(x, nearby.shape[1]))
        with jax.enable_x64():
            self.cells = jax.tree.map(jax.numpy.array, self.table.cells)

    def advance(self) -> None:
        """One block. If it met a model whose evidence was not solved yet, it is solved and the block run again."""
        while True:
            arguments = self.plan.key, len(self.sums), self.members, self.target, self.cells
            members, sums, visits, faults = precisely(
                lambda *given: moves.advance(*given, self.space.widths), *arguments
            )
            if not np.isfinite(sums.time).all():
                raise FloatingPointError(
                    "rounding broke the chains, because some columns are nearly collinear; centre them, "
                    "use poly() for powers, or leave one out"
                )
            if not (unsolved := faults.unsolved_columns > 0).any():
                break
            self._solve(faults.unsolved_columns[unsolved], faults.unsolved_x[unsolved])
        self.members = members
        self.sums.append(sums)
        self.visits.append(visits)
        self.roundings.append(faults.rounding.max() * self.target.df / 2 if self.table.width else 0.0)
        self.collinear |= bool(faults.collinear.any())
        self.perfect |= bool(faults.perfect.any())

    @property
    def burn_in(self) -> int:
        return len(self.sums) // 4

    def diagnose(self) -> tuple[_Averages, ChainDiagnostics]:
        kept = self.sums[self.burn_in :]
        whole, early, late = map(_Averages, (kept, kept[: len(kept) // 2], kept[len(kept) // 2 :]))
        # The floor keeps changes that are too small to matter from counting.
        noise = np.hypot(early.probability_se, late.probability_se) + 5e-4
        drift = float(np.max(np.abs(late.probability - early.probability) / noise))
        steps, burn_in, rounding = len(self.sums) * BLOCK, self.burn_in * BLOCK, np.max(self.roundings[self.burn_in :])
        return whole, ChainDiagnostics(self.plan.chains, steps, burn_in, whole.rhat, drift, float(rounding))

    def best_models(self, keep: int, error: float) -> BestModels:
        """Their masses are known, so their probabilities need only the total mass.

        The models that one half of the chains saw have a known mass, and the share of its time that
        the other half spends among them is that mass over the total.
        """
        visits = _stacked(self.visits[self.burn_in :], lambda parts: np.concatenate(parts, 1))
        packed = np.ascontiguousarray(visits.members).reshape(visits.time.size, -1)
        _, first, model = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
        model, log_mass = model.reshape(visits.time.shape), visits.log_mass.ravel()[first]
        top, shares = log_mass.max(), np.zeros(len(model))
        for half, other in (slice(0, None, 2), slice(1, None, 2)), (slice(1, None, 2), slice(0, None, 2)):
            seen = np.bincount(model[other].ravel(), minlength=len(first)) > 0
            shares[half] = (visits.time[half] * seen[model[half]]).sum(1) / max(
                np.exp(log_mass[seen] - top).sum(), 1e-150
            )
        time = visits.time.sum(1)
        recur = shares.any() and shares.sum() ** 2 >= min(quality.LEAST_REPLICATES, len(time) / 2) * (shares**2).sum()
        log_total = top + np.log(time.sum() / shares.sum()) if recur else np.nan
        total_se = _se(shares / shares.sum() - time / time.sum()) if recur else np.nan

        order = np.argsort(-log_mass, kind="stable")[:keep]
        members = np.unpackbits(packed[first[order]], axis=1, count=len(self.space.terms)).astype(bool)
        found = [*reversed(paths.climb(self.space, self.target, self.table, members[0], top + 1e-6))]
        members, log_mass = map(
            np.array, zip(*[*found, *zip(members, log_mass[order], strict=True)][:keep], strict=True)
        )
        own_error = self.table.cells.error[members @ np.array(self.space.widths)].max(1)
        log_bf10 = Estimate(log_mass - self.space.log_prior[members.sum(1)], own_error)
        log_probability = np.minimum(log_mass - log_total, 0)
        return BestModels(members, log_bf10, Estimate(log_probability, np.hypot(total_se, own_error + error)))


def sample_models(
    space: ModelSpace, triangle: Triangle, table: EvidenceTable, keep: int, plan: Plan, progress: Callable[..., Any]
) -> ModelPosterior:
    """The posterior as the chains estimate it, with the `keep` best models that they met."""
    chains = _Chains(space, triangle, table, plan)
    most = max(plan.budget // (plan.chains * BLOCK), 4) if plan.steps is None else max(-(-plan.steps // BLOCK), 4)
    blocks = min(_FIRST_BLOCKS, most) if plan.steps is None else most
    while True:
        report = progress("chains over models", blocks - len(chains.sums))
        while len(chains.sums) < blocks:
            chains.advance()
            report(1)
        found, diagnostics = chains.diagnose()
        shortfall = (found.probability_se.max() / plan.target_se) ** 2
        settled = diagnostics.rhat <= quality.LARGEST_RHAT and diagnostics.drift <= LARGEST_DRIFT
        if blocks == most or (settled and shortfall <= 1):
            break
        blocks = min(math.ceil(blocks * np.clip(1.2 * shortfall, 1.5, 4)), most)

    error = float(found.mean(found.sums.error)[0]) + diagnostics.rounding
    if triangle.is_complete and (chains.collinear or chains.perfect):
        diagnostics = diagnostics._replace(rounding=np.inf)
    coefficients, deviations = (part / chains.lengths[:-1] for part in found.mean(found.sums.coefficients))
    se = np.hypot(found.log_odds.se, 2 * error)
    return ModelPosterior(
        log_odds=Estimate(found.log_odds.value, se),
        probability_se=found.spread * se,
        resolved=found.resolved,
        derivative=found.derivative(),
        coefficients=coefficients,
        deviations=np.vstack([deviations * (1 - 1 / plan.chains) ** -0.5, error * coefficients]),
        best=chains.best_models(keep, error),
        left_out=0 if triangle.is_complete else max(space.too_wide(triangle.df), 1),
        perfect_fits=int(chains.perfect and not triangle.is_complete),
        diagnostics=diagnostics,
    )
