"""What a call returns: a plain pytree whose array fields have the batch shape."""

import math
import warnings
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from ipjax import quality
from ipjax.core.constraint import Constraint
from ipjax.numerics.modules import Module, field, replace
from ipjax.numerics.packing import take
from ipjax.numerics.tracing import Array, as_finite, is_traced, namespace
from ipjax.wording import Wording, format_from_log, method_in_words, strength, table_of

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_LARGEST_LOG = math.log(np.finfo(float).max)
_MOST_LISTED = 12  # sets that a printout shows one by one


class Difference(NamedTuple):
    value: Array
    se: Array


class Result(Module):
    """A Bayes factor of the alternative against the null, or a batch of them. Logs are natural.

    Attributes:
        log_bf10, se: the log of the Bayes factor, and its standard error. `bf10` and `bf01` follow from it.
        reliable: whether every diagnostic passed. If not, `complaints()` says why.
        diagnostics, effort: the figures behind that, and what was run.
        n, constraint, estimator, key: what was used.

    >>> result = ipjax.bayes_factor(ipjax.problems.normal_mean([0.0, 20.0]), ipjax.Summary(15, 20.9, 37.7))
    >>> result.shape, result.bf10.round(1).tolist(), bool(result[0].reliable)
    ((2,), [1.3, 0.2], True)
    """

    log_bf10: Array
    se: Array  # the standard error of log_bf10
    reliable: Array
    fault: Array  # 0, or the place in `faults` of why the row has no answer, counted from 1
    diagnostics: quality.Diagnostics
    effort: quality.Effort
    deviations: Array  # one more axis, of replicates; rows of one call share their random numbers
    n: Array
    constraint: Constraint
    key_data: Array
    estimator: str = field(static=True)
    wording: Wording = field(static=True)
    why_not_recurrent: str | None = field(static=True)
    faults: tuple[str, ...] = field(static=True)

    shared_fields: ClassVar[tuple[str, ...]] = "estimator", "wording", "why_not_recurrent", "faults"

    @property
    def key(self) -> Array:
        return jax.random.wrap_key_data(self.key_data, impl="threefry2x32")

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.log_bf10)

    @property
    def bf10(self) -> Array:
        return _exponential(self.log_bf10)

    @property
    def bf01(self) -> Array:
        return _exponential(-self.log_bf10)

    def prob_null(self, prior_odds: Any = 1.0) -> Array:
        """The null's posterior probability.

        Args:
            prior_odds: P(null) / P(alternative).

        >>> print(f"{ipjax.ttest(ipjax.Summary(15, 20.9, 37.7)).prob_null(prior_odds=3):.1f}")
        0.7
        """
        prior_odds = as_finite(prior_odds, "prior_odds", positive=True)
        xp = namespace(self.log_bf10, prior_odds)
        with np.errstate(invalid="ignore"):
            return xp.exp(-xp.logaddexp(0, self.log_bf10 - xp.log(prior_odds)))

    def __getitem__(self, index: Any) -> Self:
        """Some rows of a batch. Where the sets were given as a list, a set's label picks its rows."""
        if not self.shape:
            raise TypeError("a single result has no rows to index")
        if isinstance(index, str):
            if index not in (labels := self._labels()):
                raise KeyError(f"no constraint set is labelled {index!r}; the labels are {labels}")
            index = labels.index(index)
        return self._rows(np.unravel_index(np.arange(math.prod(self.shape)).reshape(self.shape)[index], self.shape))

    def _rows(self, at: tuple[Array, ...]) -> Self:
        xp = namespace(self)
        fields = {name: value for name, value in vars(self).items() if name not in self.shared_fields}
        fields["constraint"] = jax.tree.map(lambda leaf: xp.broadcast_to(leaf, self.shape), self.constraint)
        fields["key_data"] = xp.broadcast_to(self.key_data, (*self.shape, 2))
        fields = take(fields, at)
        return replace(self, **fields | fields["constraint"].own_fields())

    def _labels(self) -> list[str]:
        """Of the first axis, if that is a list of sets."""
        labels = self.constraint.labels
        return [] if labels is None else labels.reshape(len(labels), -1)[:, 0].tolist()

    def difference(self, first: Any, second: Any) -> Difference:
        """log_bf10[first] - log_bf10[second]. Shared random numbers make its error smaller than either's.

        Args:
            first, second: indices of the batch.

        >>> result = ipjax.ttest(ipjax.Summary(15, [20.9, 0.0], 37.7))
        >>> print(f"{result.difference(0, 1).value:.0f}")
        2
        """
        a, b = self[first], self[second]
        shared = [row.se**2 - quality.spread_se(row.deviations) ** 2 for row in (a, b)]
        variance = quality.spread_se(a.deviations - b.deviations) ** 2 + abs(shared[0]) + abs(shared[1])
        return Difference(a.log_bf10 - b.log_bf10, variance**0.5)

    def complaints(self) -> list[str]:
        """Why a single result is unreliable, and what to try; empty if it is reliable.

        >>> ipjax.ttest(ipjax.Summary(15, 20.9, 37.7)).complaints()
        []
        """
        if self.fault:
            return [self.faults[int(self.fault) - 1]]
        if np.isnan(self.log_bf10) and self.constraint.why_undefined:
            return [self.constraint.why_undefined]
        return (
            []
            if self.reliable
            else quality.complaints(self.diagnostics, self.se + 0 * self.log_bf10, self.why_not_recurrent)
        )

    def columns(self) -> dict[str, Array]:
        """Every number that belongs to a row."""
        numbers = {"log_bf10": self.log_bf10, "se": self.se, "prob_null": self.prob_null(), "reliable": self.reliable}
        columns = {
            **self.constraint.columns(),
            "n": self.n,
            **numbers,
            **self.diagnostics._asdict(),
            **self.effort._asdict(),
        }
        return {name: np.broadcast_to(value, self.shape) for name, value in columns.items()}

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values. A Bayes factor beyond the range of a float is None; `log_bf10` always holds it.

        >>> ipjax.ttest(ipjax.Summary(15, 20.9, 37.7)).to_dict()["null"]
        'the mean is 0'
        """
        factors = {
            name: np.where(np.abs(log) < _LARGEST_LOG, np.exp(np.minimum(log, _LARGEST_LOG - 1e-9)), None)
            for name, log in (("bf10", self.log_bf10), ("bf01", -self.log_bf10))
        }
        numbers = {name: value.tolist() for name, value in {**factors, **self.columns()}.items()}
        about = {"constraint": str(self.constraint), "estimator": self.estimator, "key": self.key_data.tolist()}
        return {**self.wording._asdict(), **numbers, **about}

    def to_frame(self) -> "pd.DataFrame":
        """A tidy table with one line for each row of the batch.

        >>> ipjax.ttest(ipjax.Summary([15, 30], 20.9, 37.7)).to_frame()["n"].tolist()
        [15.0, 30.0]
        """
        import pandas as pd

        index = {f"dim_{axis}": values.ravel() for axis, values in enumerate(np.indices(self.shape))}
        return pd.DataFrame({**index, **{name: values.ravel() for name, values in self.columns().items()}})

    def to_xarray(self, dims: tuple[str, ...] | None = None) -> "xr.Dataset":
        """A data set in which a label, b, centre or floor that varies along one axis is that axis's coordinate.

        Args:
            dims: a name for each axis. By default, that of its coordinate.

        >>> result = ipjax.ttest(ipjax.Summary(15, 20.9, 37.7), constraint=ipjax.Box([200.0, 400.0]))
        >>> result.to_xarray().log_bf10.dims
        ('b',)
        """
        import xarray as xr

        dims = (dims,) if isinstance(dims, str) else dims
        if dims is not None and not len(dims) == len(set(dims)) == len(self.shape):
            raise ValueError(f"dims must be {len(self.shape)} distinct names, for a batch of shape {self.shape}")
        columns, names = self.columns(), [f"dim_{axis}" for axis in range(len(self.shape))]
        coordinates = {}
        for name in self._coordinates():
            varying = [axis for axis in range(len(names)) if _varies(columns[name], axis)]
            if len(varying) == 1 and (dims or names[varying[0]].startswith("dim_")):
                names[varying[0]] = name
                along = np.moveaxis(columns.pop(name), varying[0], 0).reshape(self.shape[varying[0]], -1)[:, 0]
                coordinates[name] = (dims or names)[varying[0]], along
        attributes = {**self.wording._asdict(), "estimator": self.estimator}
        return xr.Dataset({name: (dims or names, values) for name, values in columns.items()}, coordinates, attributes)

    def _coordinates(self) -> list[str]:
        return list(self.constraint.columns())

    def sentence(self) -> str:
        """The finding as a paper would report it, with the hypotheses, the method, the set and the error.

        A batch counts its findings; index it for the sentence of one row.

        >>> print(ipjax.ttest(ipjax.Summary(15, 20.9, 37.7)).sentence())  # doctest: +ELLIPSIS
        The data (n = 15) gave weak evidence for H1 (the mean is not 0) over H0 (the mean is 0), assuming ...
        """
        if is_traced(self):
            raise ValueError("a sentence is not available under jit, vmap or grad")
        result = jax.tree.map(np.asarray, self)
        if not np.isfinite(result.log_bf10).any():
            return f"No Bayes factor was found: {'; '.join(result.first_unreliable()[1].complaints())}."
        finding = result._counted_finding() if self.shape else result._finding()
        method = method_in_words(result.training_samples_in_words(), self.estimator)
        return " ".join([finding, *result.further_sentences(), method])

    def training_samples_in_words(self) -> str:
        name, size = self.provenance()[0]
        held_in = f"each of these sets: {size}" if self._labels() else f"a {name.lower()} of {size}"
        return f"training samples in {held_in}" if self.constraint.bounded else "unconstrained training samples"

    def further_sentences(self) -> list[str]:
        return []

    def _finding(self) -> str:
        log_bf10 = float(self.log_bf10)
        sides = [f"H1 ({self.wording.alternative})", f"H0 ({self.wording.null})"][:: 1 if log_bf10 > 0 else -1]
        verdict = f"gave {strength(log_bf10)} evidence for {sides[0]} over {sides[1]}"
        if abs(log_bf10) <= 2 * self.se:
            verdict = f"favoured neither {sides[0]} nor {sides[1]}"
        factors = f"BF10 = {format_from_log(log_bf10)}" + f", BF01 = {format_from_log(-log_bf10)}" * (log_bf10 < 0)
        doubt = "" if self.reliable else f" This estimate is UNRELIABLE: {'; '.join(self.complaints())}."
        return (
            f"The data ({self.sample_lines()[0][1]}) {verdict}, assuming {self.wording.assumptions}: {factors} "
            f"(natural log BF10 = {log_bf10:.3f}, numerical standard error {self.se:.2g}).{doubt}"
        )

    def _counted_finding(self) -> str:
        sound = self.log_bf10[self.reliable]
        for_h1, for_h0 = (sound > math.log(3)).sum(), (sound < -math.log(3)).sum()
        others = self.log_bf10.size - sound.size
        return (
            f"Of {self.log_bf10.size:,} tests, {for_h1:,} gave BF10 above 3, for H1 ({self.wording.alternative}), "
            f"{for_h0:,} gave BF10 below 1/3, for H0 ({self.wording.null}), and {sound.size - for_h1 - for_h0:,} "
            f"lay between{f'; {others:,} had no reliable answer' * bool(others)}. The tests assumed "
            f"{self.wording.assumptions}, and were not adjusted for their number; the numerical standard error of "
            f"natural log BF10 was at most {np.max(self.se[self.reliable], initial=0):.2g}."
        )

    def first_unreliable(self) -> "tuple[str, Result]":
        """Where it is in the batch, and the row itself."""
        index = tuple(np.argwhere(~self.reliable)[0].tolist())
        return f"at {index}", self[index] if self.shape else self

    def _answered(self) -> Self:
        """Without a batch's faulty rows, whose sets mean nothing."""
        return self[self.fault == 0] if self.shape and 0 < np.count_nonzero(self.fault) < self.fault.size else self

    def hypotheses(self) -> list[tuple[str, str]]:
        return [("H0", self.wording.null), ("H1", self.wording.alternative), ("Assuming", self.wording.assumptions)]

    def findings(self) -> list[tuple[str, str]]:
        if len(self.shape) == 1 and 0 < len(self._labels()) <= _MOST_LISTED:
            return [(label, self[place]._in_brief()) for place, label in enumerate(self._labels())]
        if self.shape:
            finite = self.log_bf10[np.isfinite(self.log_bf10)]
            largest_se = np.nanmax(self.se, initial=0)
            span = f"{finite.min():.4f} to {finite.max():.4f}" if finite.size else "undefined"
            return [
                ("Batch", f"shape {self.shape}; index it, or see to_frame()"),
                ("log BF10", f"{span} (natural log), standard error at most {largest_se:.2g}"),
                ("Favouring", f"H1 in {(finite > 0).sum()} rows, H0 in {(finite < 0).sum()}"),
            ]
        log_bf10 = float(self.log_bf10)
        side, words = ("H1", self.wording.alternative) if log_bf10 > 0 else ("H0", self.wording.null)
        verdict = f"{strength(log_bf10)}, in favour of {side}: {words}" if math.isfinite(log_bf10) else "undefined"
        if abs(log_bf10) <= 2 * self.se:
            verdict = "favours neither hypothesis, within the error"
        return [
            ("Evidence", verdict if self.reliable else f"{verdict} (UNRELIABLE)"),
            ("BF10", format_from_log(log_bf10)),
            ("BF01", format_from_log(-log_bf10)),
            ("log BF10", f"{log_bf10:.4f} (natural log), standard error {self.se:.2g}"),
            (
                "P(H0 | data)",
                f"{format_from_log(-max(log_bf10, 0) - math.log1p(math.exp(-abs(log_bf10))))} at even prior odds",
            ),
        ]

    def _in_brief(self, with_set: bool = True) -> str:
        value = f"BF10 = {format_from_log(self.log_bf10)}, log BF10 = {self.log_bf10:.4f} ± {self.se:.2g}"
        where = str(self.constraint).removeprefix(f"{self.constraint.name} of ")
        return value + f"; {where}" * (with_set and self.constraint.bounded) + " (UNRELIABLE)" * (not self.reliable)

    def provenance(self) -> list[tuple[str, str]]:
        name = self.constraint.name
        label = name[:1].upper() + name[1:] if self.constraint.bounded else "Constraint"
        box = [(label, str(self._answered().constraint).removeprefix(f"{name} of "))]
        if self.shape:
            return [*box, ("Reliable", f"{self.reliable.sum()} of {self.reliable.size} rows ({self.estimator})")]
        effort, checks = self.effort, self.diagnostics
        method, figures = self.estimator, []
        if effort.solved:
            method += f", with the prior solved from {effort.transitions:,.0f} transitions"
        elif not effort.transitions and method == "two-sided":
            method += ", with the prior solved by quadrature"
        elif effort.chains:
            method += f", {effort.chains:,.0f} chains of {effort.steps:,.0f} steps"
            figures.append(f"nested R-hat {checks.rhat:.3f}")
        if checks.ess < math.inf:
            figures.append(f"effective sample size {checks.ess:,.0f}, largest weight {checks.tail_weight:.2%}")
        verdict = "yes" + (f" ({', '.join(figures)})" if figures else "")
        return [
            *box,
            ("Estimator", method),
            ("Reliable", verdict if self.reliable else "NO: " + "; ".join(self.complaints())),
        ]

    def sample_lines(self) -> list[tuple[str, str]]:
        return [] if self.shape else [("Data", f"n = {self.n:.0f}")]

    def lines(self) -> list[tuple[str, str]]:
        return [*self.hypotheses(), *self.sample_lines(), *self.findings(), *self.provenance()]

    def __repr__(self) -> str:
        if is_traced(self):
            return f"{type(self).__name__}(traced, shape {self.shape})"
        return table_of(jax.tree.map(np.asarray, self).lines())

    def _repr_html_(self) -> str:
        import html

        cell = '<{0} style="text-align:left">{1}</{0}>'.format
        lines = jax.tree.map(np.asarray, self).lines()
        rows = "".join(
            f"<tr>{cell('th', html.escape(name))}{cell('td', html.escape(text))}</tr>" for name, text in lines
        )
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'  # so that $ stays a dollar sign


def _varies(column: np.ndarray, axis: int) -> bool:
    first = np.broadcast_to(column.take([0], axis), column.shape)
    return not np.array_equal(column, first, equal_nan=column.dtype.kind == "f")


def _exponential(log_value: Array) -> Array:
    if not is_traced(log_value) and np.any(log_value > _LARGEST_LOG):
        warnings.warn("this Bayes factor is too large for a float; use log_bf10", RuntimeWarning, stacklevel=3)
    with np.errstate(over="ignore"):
        return namespace(log_value).exp(log_value)
