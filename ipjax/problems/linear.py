"""Any two normal linear models. This goes beyond the papers."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.constraints import Ball
from ipjax.core.constraint import Constraint, Frame, as_constraint
from ipjax.core.problem import Solution, SolvedProblem
from ipjax.core.values import Data, Observed
from ipjax.models.linear import draws, factoring
from ipjax.models.linear.designs import Designs, Span, check_added
from ipjax.models.linear.evidence import evidence
from ipjax.models.linear.integration import frozen
from ipjax.models.linear.reduced import Statistics, reduced_pair
from ipjax.numerics.modules import field, replace
from ipjax.numerics.tracing import Array, as_finite, is_traced, namespace
from ipjax.wording import Wording, literal

DEFAULT_WIDTH = 5.0  # b over the base's residual scale, as the papers' box is 5 standard deviations
_REPLICATES = 16
_MOST_DRAWN = 2**22  # numbers in a posterior, which wide designs share among fewer draws
_ANY_BALL = Ball(1.0, 0.0)


class LinearProblem(SolvedProblem):
    """Each model is compared with their base, and the two Bayes factors are divided."""

    designs: Designs = field(kw_only=True)

    @classmethod
    def of(cls, designs: Designs, null: str, alternative: str, weighted: bool = False) -> "LinearProblem":
        variance = "variances in inverse proportion to the weights" if weighted else "a common variance"
        wording = Wording(literal(null), literal(alternative), f"independent normal errors with {variance}")
        pair = reduced_pair(*(span.added for span in designs.spans))
        return cls(pair, wording, "box", center=np.float64(0), designs=designs)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def observe(self, raw: Any) -> Observed:
        y, designs = checked.as_values(raw), self.designs
        if y.shape[-1] != len(designs.basis):
            raise ValueError(
                f"the designs have {len(designs.basis)} rows, but the response has {y.shape[-1]} along its last axis"
            )
        xp, log_shares, totals, errors = namespace(y, designs), [], [], []
        with np.errstate(all="ignore"):  # only in rows that are refused
            fits = designs.fit(y)
            for role, span, fit in zip(factoring.ROLES, designs.spans, fits, strict=True):
                exact = fit.residual <= fit.rounding
                checked.refuse(
                    exact, f"the {role} model fits the response perfectly, so there is no variance to estimate"
                )
                residual = xp.where(exact, np.nan, fit.residual)
                log_shares.append(-xp.log1p((fit.explained / residual) ** 2))
                totals.append(xp.hypot(residual, fit.explained))
                # Rounding of length e, unrelated to the residual, moves a log likelihood by about e / σ. The bound
                # on e is of several roundings, and against exact arithmetic the change stayed under 0.6 of this.
                ratio = frozen(fit.rounding / residual) * math.sqrt(designs.df - span.added) / 4
                errors.append(ratio * (1 + ratio))
            unit = (totals[0] + totals[1]) / (2 * math.sqrt(designs.df))
            rounding = xp.hypot(*errors)[..., None]
            coordinates = fits[1].coordinates / unit[..., None]
        statistics = Statistics(xp.stack(log_shares, -1), rounding, coordinates)
        data = Data(xp.full_like(rounding, designs.df), statistics.packed())
        spread = checked.Spread(np.float64(designs.rows), xp.zeros_like(unit)[()], unit, -unit, unit)
        return Observed(Frame(self.center, unit), data, spread)

    def complete(self, constraint: Constraint | None, observed: Observed | None) -> Constraint:
        if constraint is None:
            if observed is None:
                raise ValueError("linear models need a ball, and with no data there is no default: pass Ball(b=...)")
            constraint = replace(_ANY_BALL, b=DEFAULT_WIDTH * observed.frame.unit)
        if not as_constraint(constraint).is_round:
            known = constraint.bounded and not is_traced(constraint.b) and not np.ndim(constraint.b)
            shown = f"{constraint.b:g}" if known else "..."
            raise ValueError(
                f"linear models hold their training samples in a ball: pass ipjax.Ball(b={shown}) "
                "with no center, or leave the constraint out. Its b is in the response's units, and bounds the root "
                "mean square distance from the fit of the columns that both models span"
            )
        if constraint.center is not None and not is_traced(constraint.center) and np.any(constraint.center):
            raise ValueError(
                "the ball of a linear model lies about the fit of the shared columns, so it takes no center"
            )
        b = constraint.b
        if is_traced(constraint.center):  # a trace cannot refuse a centre, so it gives NaN
            b = jnp.where(constraint.center == 0, b, np.nan)
        return super().complete(replace(constraint, b=b, center=self.center), observed)

    def solve(self, observed: Observed, constraint: Constraint, tolerance: float, slope: bool) -> Solution:
        checked.batch_shape(data=np.shape(observed.frame.unit), constraint=constraint.shape)
        statistics, width = Statistics.of(observed.data), constraint.b / observed.frame.unit
        log_bf10 = slopes = slope_error = 0.0
        error = statistics.rounding[..., 0]
        for which, (span, sign) in enumerate(zip(self.designs.spans, (-1, 1), strict=True)):
            if span.added:
                share = statistics.log_residual_shares[..., which]
                found = evidence(self.designs.df, span.added, share, width, tolerance / 2)
                log_bf10, error = log_bf10 + sign * found.log_bf10, error + found.error
                slopes, slope_error = slopes + sign * found.slope, slope_error + found.slope_error
        return Solution(log_bf10, error, slopes, slope_error)

    def solved_posterior(
        self, observed: Observed, constraint: Constraint, key: Array
    ) -> tuple[dict[str, Array], Array]:
        if shape := np.broadcast_shapes(np.shape(observed.frame.unit), constraint.shape):
            raise ValueError(f"a posterior needs one data set and one constraint set, not a batch of shape {shape}")
        (null, span), df, unit = self.designs.spans, self.designs.df, observed.frame.unit
        statistics, generator = Statistics.of(observed.data), np.random.default_rng(np.asarray(key))
        count = _REPLICATES * int(np.clip(_MOST_DRAWN // _REPLICATES // (len(span.names) + 1), 128, 2048))
        base, estimate = np.split(statistics.coordinates, [len(span.names) - span.added])
        width = constraint.b / unit
        if span.added:
            share = statistics.log_residual_shares[1]
            added, scale = draws.larger_posterior(generator, count, df, estimate, share, width)
        else:
            added = np.empty((0, count))
            scale = draws.base_posterior(generator, count, df, null.added, width)
        noise = scale * generator.standard_normal((len(base), count))
        coordinates = np.vstack([base[:, None] + noise, added])
        values = unit * np.vstack([span.to_coefficients @ coordinates, scale])
        values = values.reshape(len(values), _REPLICATES, -1)
        named = dict(zip((*span.names, self.scale_name), values, strict=True))
        return named, np.zeros_like(values[0])

    @property
    def scale_name(self) -> str:
        return "residual sigma" if "sigma" in self.designs.spans[1].names else "sigma"

    def prior_draws(self, name: str, constraint: Constraint, key: Array, count: int) -> dict[str, Array] | None:
        """Of one of the alternative's parameters, with its scale; None if its prior is flat, as a base column's is."""
        (null, span), generator = self.designs.spans, np.random.default_rng(np.asarray(key))
        if span.added:
            mu, scale = draws.larger_prior(generator, count, span.added)
        else:
            mu, scale = np.zeros(count), draws.base_prior(generator, count, null.added)
        named = {self.scale_name: constraint.b * scale}
        if name in span.names:
            row = span.to_coefficients[span.names.index(name)]
            base, added = np.split(row, [len(span.names) - span.added])
            if np.linalg.norm(base) > 1e-6 * np.linalg.norm(added):
                return None
            root_kappa = math.sqrt(self.designs.df / (span.added + 1))
            named[name] = constraint.b * root_kappa * np.linalg.norm(added) * mu
        return named


def _in_words(span: Span, values: np.ndarray) -> str:
    if len(span.names) < 2 and (values == values[0]).all():
        return "the mean is constant" if span.names else "the mean is 0"
    more = len(span.names) - 20
    return "the mean is linear in " + ", ".join(span.names[:20]) + f" and {more:,} more" * (more > 0)


def _root_weights(weights: Any, rows: int) -> np.ndarray:
    weights = as_finite(weights, "the weights")
    if is_traced(weights) or np.shape(weights) != (rows,) or np.any(weights < 0):
        raise ValueError(f"the weights must be {rows} concrete numbers, one for each row, and none negative")
    return np.sqrt(weights)


def linear_models(null_design: Any, alternative_design: Any, weights: Any = None) -> LinearProblem:
    """Which of two normal linear models, nested or not, does a response follow? The data are the response.

    The columns that both models span are projected out, and training samples lie in a `Ball` about
    their fit. The priors are solved for, so no chain runs unless `chains=` and `steps=` or an
    estimator ask for one.

    Args:
        null_design, alternative_design: arrays or data frames with a row for each observation. No
            intercept is added, and a design with no columns says that the mean is 0.
        weights: one for each row, whose error then has variance σ² / weight. Rows of weight 0 do
            not count.

    >>> x = np.arange(6.0)
    >>> problem = ipjax.problems.linear_models(np.ones(6), np.column_stack([np.ones(6), x]))
    >>> print(f"{ipjax.bayes_factor(problem, [0.1, 1.3, 1.7, 3.4, 3.9, 5.2]).bf10:.0f}")
    153
    """
    null = factoring.as_design(null_design, "null")
    alternative = factoring.as_design(alternative_design, "alternative")
    (_, first), (_, second) = null, alternative
    if len(first) != len(second):
        raise ValueError(f"the designs must have the same rows, but they have {len(first)} and {len(second)}")
    check_added([first.shape[1] - second.shape[1], second.shape[1] - first.shape[1]])
    root_weights = None if weights is None else _root_weights(weights, len(first))
    factored, basis, ones = factoring.factor(null, alternative, root_weights)
    designs = Designs.of(factored, basis, root_weights, ones)
    null_words, alternative_words = map(_in_words, designs.spans, (first, second))
    return LinearProblem.of(designs, null_words, alternative_words, weighted=weights is not None)
