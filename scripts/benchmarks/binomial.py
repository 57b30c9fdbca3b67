"""Binomial regression beside statsmodels' maximum-likelihood fits, which give no Bayes factor."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import ipjax
from benchmarks.rows import Row, cost, duration, skipped, verdict
from benchmarks.timing import Effort, fresh_keys, from_scratch, median_time

_BIRTHS = Path(__file__).parents[2] / "data" / "birthwt.csv"
_NULL = "low ~ age + lwt + C(race) + smoke + ui"
_FORMULAS = _NULL, _NULL + " + ht"


def _from_matrices(design: np.ndarray, y: np.ndarray, **keywords: float) -> ipjax.Result:
    return ipjax.bayes_factor(ipjax.problems.binomial_models(design[:, :-1], design), y, **keywords)


def _simulated(seed: int, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(seed)
    design = np.column_stack([np.ones(rows), generator.normal(size=(rows, columns - 1))])
    return design, generator.logistic(size=rows) < design @ generator.normal(0, 0.3, columns)


def _beside_statsmodels(effort: Effort) -> Iterator[Row]:
    work = "`glm`, 7 against 8 columns of `birthwt.csv`, to se 0.005"
    if not importlib.util.find_spec("statsmodels"):
        yield skipped(work, "statsmodels is not installed")
        return
    from statsmodels.api import Logit

    births, run = pd.read_csv(_BIRTHS), {"repeats": effort.repeats(9), "target_se": effort.se(0.005)}
    designs, y = [Logit.from_formula(formula, births).exog for formula in _FORMULAS], births.low.to_numpy()
    peer = median_time(lambda _: [Logit.from_formula(one, births).fit(disp=0) for one in _FORMULAS], range(16))
    yield cost(work, from_scratch(ipjax.glm, *_FORMULAS, births, **run), "two `Logit` fits", peer.seconds, 100)
    peer = median_time(lambda _: [Logit(y, design).fit(disp=0) for design in designs], range(16))
    ours = from_scratch(_from_matrices, designs[1], y, **run)
    yield cost("The same, both from matrices", ours, "two `Logit` fits", peer.seconds, 100)


def binomial(effort: Effort) -> Iterator[Row]:
    if not effort.quick:  # it compiles for long, whatever the rows
        yield from _beside_statsmodels(effort)
    size, results = effort.size((10_000, 16), (189, 2)), []
    timing = median_time(
        lambda key: results.append(_from_matrices(*_simulated(key, *size), key=key)), fresh_keys(effort.repeats(3) + 1)
    )
    se, reliable = max(result.se for result in results), all(result.reliable for result in results)
    work = "Binomial, 15 against 16 columns on 10,000 rows, default budget"
    yield Row(
        work, f"{duration(timing.seconds)}, se {se:.2g}", target="se ≤ 0.02", verdict=verdict(se <= 0.02, reliable)
    )
