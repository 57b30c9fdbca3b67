"""A selection in words and tables."""

import math
from collections.abc import Sequence
from typing import Any

from ipjax.wording import aligned, format_from_log, method_in_words, table_of

_MOST_IN_SENTENCE = 8  # terms


def model_name(terms: Sequence[str]) -> str:
    return " + ".join(terms) or "the base alone"


def _figure(value: float, pattern: str = ".4f") -> str:
    return "-" if math.isnan(value) else format(value, pattern)


def _evidence(row: Any) -> tuple[str, str, str]:
    return "-" if math.isnan(row.log_bf) else format_from_log(row.log_bf), _figure(row.log_bf), _figure(row.se)


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**12 else f"{number:.3g}"


def _lines(found: Any) -> list[tuple[str, str]]:
    frame, chains = found.regression.frame, found.diagnostics
    dropped = f"; {frame.dropped} row{'s' * (frame.dropped > 1)} with missing values dropped" * bool(frame.dropped)
    weighted = ", with weights" * (frame.weights is not None)
    models = f"{_count(found.models)}, " + ("all enumerated" if chains is None else "sampled by chains")
    if found.left_out:
        models += (
            f"; {'at least ' * bool(chains)}{_count(found.left_out)} left out as rank-deficient or with no residual"
        )
    verdict = "yes" if found.reliable else "NO, UNRELIABLE: " + "; ".join(found.complaints())
    lines = [
        ("Formula", frame.formulas[0].text.strip()),
        ("Base", " + ".join(found.regression.base) or "0"),
        ("Assuming", "independent normal errors with a common variance" + weighted),
        ("Data", f"n = {found.regression.design.rows}{dropped}"),
        *frame.notes,
        ("Models", models),
        ("Model prior", found.search.space.prior),
        ("Ball", f"size b = {found.b:.6g}"),
        ("Median model", model_name(found.median_model)),
    ]
    if chains is not None:
        lines.append(("Chains", f"{chains.chains} of {chains.steps:,} steps; R-hat {chains.rhat:.3f}"))
    return [*lines, ("Reliable", verdict)]


def _gaps(found: Any, best: Any) -> list[str]:
    """Why some figures are missing."""
    inclusion, gaps = found.inclusion, []
    impossible = inclusion.prior == 0
    if impossible.any():
        gaps.append(f"No model can hold {', '.join(inclusion.index[impossible])}.")
    if (unresolved := inclusion.log_bf.isna() & ~impossible).any():
        names = ", ".join(inclusion.index[unresolved])
        gaps.append(f"The chains seldom came near both sides of {names}, so the Bayes factor is not measured.")
    if best.probability.isna().any():
        gaps.append(
            "The posterior is spread over so many models that none recurs, and no one has a measured probability."
        )
    return gaps


def summary(found: Any, top: int) -> str:
    best = found.top(top)
    inclusion = [("Term", "prior", "probability", "se", "inclusion BF", "log BF", "se")] + [
        (row.Index, _figure(row.prior), _figure(row.probability), _figure(row.probability_se), *_evidence(row))
        for row in found.inclusion.itertuples()
    ]
    models = [("probability", "se", "BF against the base", "log BF", "se", "Best models")] + [
        (_figure(row.probability, ".4g"), _figure(row.probability_se, ".1g"), *_evidence(row), model_name(row.terms))
        for row in best.itertuples()
    ]
    coefficients = [("Averaged coefficient", "posterior mean", "numerical error")] + [
        (row.Index, f"{row.mean:.5g}", f"{row.se:.1g}") for row in found.coefficients.itertuples()
    ]
    parts = table_of(_lines(found)), aligned(inclusion, 0), aligned(models, 5), aligned(coefficients, 0)
    return "\n\n".join(filter(None, (*parts, "\n".join(_gaps(found, best)))))


def sentence(found: Any) -> str:
    lines, (best,) = dict(_lines(found)), found.top(1).itertuples()
    ranked = found.inclusion.probability.sort_values(ascending=False, kind="stable")
    terms = ", ".join(f"{term} {probability:.3f}" for term, probability in ranked.head(_MOST_IN_SENTENCE).items())
    figures = [] if math.isnan(best.probability) else [f"posterior probability {best.probability:.3g}"]
    if best.terms:
        figures.append(f"BF = {format_from_log(best.log_bf)} against the base")
    doubt = "" if found.reliable else f" This selection is UNRELIABLE: {'; '.join(found.complaints())}."
    return (
        f"Of the {_count(found.models)} models within {lines['Formula']} ({lines['Data']}; base {lines['Base']}), the "
        f"most probable{' that the chains met' * bool(found.diagnostics)} was {model_name(best.terms)} "
        f"({'; '.join(figures)}), under a {lines['Model prior']} prior on the models and assuming {lines['Assuming']}. "
        f"The {'highest ' * (len(ranked) > _MOST_IN_SENTENCE)}posterior inclusion probabilities were {terms} "
        f"(numerical standard error at most {found.inclusion.probability_se.max():.2g}).{doubt} "
        + method_in_words(f"training samples in a ball of size b = {found.b:.6g}", found.method)
    )


def sweep_table(sweep: Any) -> str:
    rows: list[Sequence[str]] = [("Term", "b", "probability", "se", "d probability / d log b", "se", "reliable")]
    for term in sweep.index.unique("term"):
        for row in sweep.xs(term, level="term").itertuples():
            figures = row.probability, row.probability_se, row.dprobability_dlog_b, row.derivative_se
            rows.append((term, f"{row.Index:.5g}", *map(_figure, figures), "yes" if row.reliable else "NO"))
    return aligned(rows, 0)
