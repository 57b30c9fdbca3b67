"""Bayes factors of families from SciPy's distributions alone. Run it to print `family_cases.json` (a few minutes).

Lifetimes have a plain chain of simulated training samples, and a fine grid for the likelihood. Counts have exact sums.
"""

import itertools
import json

import numpy as np
from scipy import special, stats

HOURS = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]  # data/aircondit.csv
SETS = {
    "aircondit": (HOURS, [0] * 12),
    "censored": ([*HOURS[:9], 120, 120, 120], [0, 0, 1, 0, 0, 1, 0, 0, 0, 1, 1, 1]),
    "three events": ([2, 4.5, 7, *[9] * 17], [0] * 3 + [1] * 17),
}
COUNTS = {
    "overdispersed": [0, 0, 1, 0, 7, 2, 0, 12, 3, 0],
    "rare": [0] * 109 + [1] * 65 + [2] * 22 + [3] * 3 + [4],
    "large": [5120, 4876, 5391, 4702, 5033, 5218],
}
OF_LOGS = {"Weibull": stats.gumbel_l, "log-normal": stats.norm, "log-logistic": stats.logistic}
REAL_LINE = {"normal": stats.norm, "Laplace": stats.laplace, "t4": stats.t(4), "Cauchy": stats.cauchy}
SHAPES = np.arange(-28, 14, 0.04)
LOG_GAPS = np.arange(-10, 6, 0.02)  # two free shapes wander without end, so the chain is held far from the data


def law_of_logs(name, shapes):
    if name in ("gamma", "exponential"):
        return stats.loggamma(np.exp(-shapes), loc=shapes)
    return OF_LOGS[name](scale=np.exp(shapes))


def likelihood(law_at, z, censored, shapes):
    """At each shape, with the location summed out on a grid that widens with the law."""
    found, (z, censored), t = [], map(np.array, (z, censored)), np.linspace(-5, 5, 2001)
    for shape in shapes:
        law = law_at(shape)
        width = np.subtract(*law.ppf([0.9, 0.6]))
        w = z - np.median(z) - width * np.sinh(t)[:, None]
        log_terms = law.logpdf(w[:, censored == 0]).sum(1) + law.logsf(w[:, censored == 1]).sum(1)
        found.append(np.exp(np.nan_to_num(log_terms, nan=-np.inf)) @ np.cosh(t) * width * (t[1] - t[0]))
    return np.array(found)


def posterior_table(name):
    """The default posterior of the shape, as a distribution function for each gap between two logs."""
    gap = np.exp(LOG_GAPS)[:, None]
    if name == "gamma":
        k = np.exp(-SHAPES)
        prior = np.gradient(np.log(special.polygamma(1, k)))
        mass = stats.beta(k, k).pdf(special.expit(-np.minimum(gap, 600))) * prior
    else:
        u, standard = np.arange(-40, 40, 0.02), OF_LOGS[name]
        convolved = np.correlate(standard.pdf(u), standard.pdf(u), "full")[len(u) - 1 :]
        mass = np.interp(gap / np.exp(SHAPES), u + 40, convolved, right=0) / np.exp(SHAPES)
    return mass.cumsum(1) / mass.sum(1, keepdims=True)


def shape_shares(null, alternative, replicates=20, chains=1000, steps=800, burn_in=200):
    """For each replicate, how often each family's chain was at each shape."""
    generator, tables = np.random.default_rng(1), {}
    for name in {null, alternative} - {"exponential"}:
        tables[name] = (posterior_table(name) + np.arange(len(LOG_GAPS))[:, None]).ravel()
    zero = np.abs(SHAPES).argmin()
    places, visits = np.full(replicates * chains, zero), np.zeros((2, replicates * len(SHAPES)))
    offsets = len(SHAPES) * (np.arange(len(places)) // chains)
    for step, side in itertools.product(range(steps), (1, 0)):
        source, target = (null, alternative) if side else (alternative, null)
        rows = np.full(len(places), -1)
        while target != "exponential" and len(left := np.flatnonzero((rows < 0) | (rows >= len(LOG_GAPS)))):
            pair = law_of_logs(source, SHAPES[places[left]]).rvs((2, len(left)), generator)
            rows[left] = np.round((np.log(abs(pair[0] - pair[1]) + 1e-300) - LOG_GAPS[0]) / 0.02)
            if len(left) < 50 and source != "exponential":  # shapes far outside the range land at its ends
                rows = rows.clip(0, len(LOG_GAPS) - 1)
        places = np.full(len(places), zero)
        if target != "exponential":
            places = tables[target].searchsorted(rows + generator.random(len(rows))) % len(SHAPES)
        if step >= burn_in:
            visits[side] += np.bincount(places + offsets, minlength=visits.shape[1])
    return visits.reshape(2, replicates, -1)


def lifetime_cases():
    names, near = ["exponential", "gamma", *OF_LOGS], (SHAPES > -6) & (SHAPES < 7)
    curves = {
        (name, label): likelihood(lambda s, name=name: law_of_logs(name, s), np.log(y), flags, SHAPES[near])
        for name in names[1:]
        for label, (y, flags) in SETS.items()
    }
    for pair in itertools.combinations(names, 2):
        visits = None if pair[0] in OF_LOGS else shape_shares(*pair)[..., near]
        for label, (y, flags) in SETS.items():
            both = np.array([curves["gamma" if name == "exponential" else name, label] for name in pair])
            if visits is None:  # the priors are flat (Cano, Salmerón and Robert, 2008, section 3.4)
                yield pair, label, y, flags, np.diff(np.log(both.sum(1)))[0], 5e-5
            else:
                each = np.diff(np.log((visits * both[:, None]).sum(-1)), axis=0)[0]
                yield pair, label, y, flags, each.mean(), each.std(ddof=1) / len(each) ** 0.5


def real_line_cases():
    (y, flags), shapes = SETS["censored"], np.arange(0, 11, 0.05)

    def marginal(standard):
        scaled = getattr(standard, "dist", standard)
        return likelihood(lambda s: scaled(*getattr(standard, "args", ()), scale=np.exp(s)), y, flags, shapes).sum()

    for name in list(REAL_LINE)[1:]:
        yield ("normal", name), "censored", y, flags, np.log(marginal(REAL_LINE[name]) / marginal(stats.norm)), 2e-5


def count_cases():
    sizes = np.exp(np.arange(-16, 22, 0.1))[:, None]
    for label, y in COUNTS.items():
        total, (values, ties) = max(2, round(2 * np.mean(y))), np.unique(y, return_counts=True)
        t = np.linspace(-9, 9, 1801)
        means, widths = np.mean(y) * np.exp(0.005 * np.sinh(t))[:, None], np.cosh(t)
        marginal = {"Poisson": np.exp(stats.poisson.logpmf(values, means) @ ties) @ widths}
        curve = [np.exp(stats.nbinom.logpmf(values, r, r / (r + means)) @ ties) @ widths for r in (1, *sizes)]
        marginal["geometric"], x = curve[0], np.arange(total + 1)
        prior = -np.diff(np.log(stats.betabinom.var(total, *[sizes * [1 / 1.002, 1.002]] * 2)))
        joint = stats.betabinom.pmf(x, total, sizes, sizes) * prior
        sent = {"Poisson": stats.binom.pmf(x, total, 0.5), "geometric": np.full(total + 1, 1 / (total + 1))}
        yield ("Poisson", "geometric"), label, y, None, np.log(marginal["geometric"] / marginal["Poisson"]), 1e-7
        for null, law in sent.items():
            found = np.log(curve[1:] @ (joint / joint.sum(0)) @ law / marginal[null])
            yield (null, "negative binomial"), label, y, None, found, 2e-5


if __name__ == "__main__":
    fields = "families", "label", "data", "censored", "log_bf10", "error"
    with np.errstate(all="ignore"):
        cases = itertools.chain(count_cases(), real_line_cases(), lifetime_cases())
        print("[\n" + ",\n".join(json.dumps(dict(zip(fields, case, strict=True))) for case in cases) + "\n]")
