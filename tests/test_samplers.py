"""Every model's posteriors and marginals, against likelihood times prior on a grid, written with SciPy.

Each statistical comparison allows the deviation that Hoeffding's or the DKW inequality gives for a chance of 1e-7.
There are under 200, so the false-alarm rate of this file is below 2e-5.
"""

import jax
import numpy as np
import pytest
from scipy import special, stats

from ipjax import Box, Unconstrained, families
from ipjax.models.cauchy import CauchyScaleModel
from ipjax.models.exponential import ExponentialModel
from ipjax.models.gamma_scale import GammaScale
from ipjax.models.location_scale import LocationScaleModel
from ipjax.models.normal import NormalModel

DRAWS = 200_000
DEVIATION = np.sqrt(np.log(2 / 1e-7) / (2 * DRAWS))
LAWS = {
    "normal": stats.norm,
    "Laplace": stats.laplace,
    "Cauchy": stats.cauchy,
    "logistic": stats.logistic,
    "Gumbel": stats.gumbel_r,
    "log-exponential": stats.gumbel_l,
    "t4": stats.t(4),
}
real = np.float64


def cells(low, high, count):
    edges = np.linspace(low, high, count + 1)
    return edges, (edges[1:] + edges[:-1]) / 2, (high - low) / count


class Grid:
    """The default posterior by the midpoint rule, in log scale and in asinh((loc - the group's mean) / scale).

    Groups are independent given the scale, so each needs one axis only.
    """

    def __init__(self, law, groups, loc=None, scale=None, side="any", boundary=None):
        self.centers = [] if loc is not None else [np.mean(group) for group in groups]
        limits = np.log(boundary) if side == "above" else -17, np.log(boundary) if side == "below" else 17
        self.scale_edges, t, step = cells(*limits, 600 if side == "any" and loc is None else 3000)
        if scale is not None:
            self.scale_edges, t, step = None, np.log([scale]), 1
        self.loc_edges, s, spacing = cells(-12, 12, 3000 if scale is not None else 400)
        log_mass, self.given_scale = np.full(len(t), np.log(step)), []
        with np.errstate(over="ignore", invalid="ignore"):
            for group in map(np.asarray, groups):
                if loc is not None:
                    log_mass += law.logpdf(np.outer(np.exp(-t), group - loc)).sum(1) - len(group) * t
                    continue
                terms = sum(law.logpdf(offset * np.exp(-t)[:, None] - np.sinh(s)) for offset in group - group.mean())
                terms = np.maximum(terms, -1e300) + np.log(np.cosh(s) * spacing)
                log_mass += special.logsumexp(terms, 1) + (1 - len(group)) * t
                self.given_scale.append(special.softmax(terms, 1))
        self.log_marginal, self.shares = special.logsumexp(log_mass), special.softmax(log_mass)

    def distance(self, theta, weights):
        """The largest gap between CDFs: of the scale, and of each location, alone and given a small scale."""

        def gap(values, weights, edges, shares):
            found = np.histogram(np.clip(values, edges[0], edges[-1]), edges, weights=weights)[0] / len(values)
            return np.abs(np.cumsum(found - shares)).max()

        scale, gaps, parts = np.asarray(theta.scale, float), [], [(1, 1)]
        if self.scale_edges is not None:
            gaps.append(gap(np.log(scale), weights, self.scale_edges, self.shares))
            half = np.searchsorted(np.cumsum(self.shares), 0.5)
            parts.append((np.log(scale) < self.scale_edges[half], np.arange(len(self.shares)) < half))
        for loc, center, given in zip(np.asarray(theta.loc), self.centers, self.given_scale, strict=False):
            stretched = np.arcsinh((loc - center) / scale)
            gaps += [gap(stretched, weights * kept, self.loc_edges, self.shares * rows @ given) for kept, rows in parts]
        return max(gaps)


def check_training(model, x, grid, design=0.5):
    @jax.jit
    def run(model, u, x, design):
        return model.posterior(u, x, design), model.log_marginal(x, design)

    u = np.random.default_rng(0).integers(1, 2**24, (model.posterior_noise, DRAWS)) / 2**24
    theta, log_marginal = run(model, u, np.repeat(np.array(x)[:, None], DRAWS, 1), np.full(DRAWS, design))
    assert log_marginal[0] == pytest.approx(grid.log_marginal, abs=5e-4)  # the grid is only this good at a kink
    assert grid.distance(theta, np.ones(DRAWS)) < DEVIATION
    return theta


def normal_model(size, groups, side="any", boundary=None):
    scale = GammaScale(2, side, boundary and real(boundary))
    return NormalModel(size, groups, None if groups else real(0.4), scale)


@pytest.mark.parametrize(("size", "groups"), [(2, 0), (2, 1), (4, 1), (5, 1)])
def test_normal_training_posterior(size, groups):
    x = [-0.7, 1.1, 0.2, 2.0, 0.9][:size]
    check_training(normal_model(size, groups), x, Grid(stats.norm, [x], None if groups else 0.4))


@pytest.mark.parametrize("doubled", range(3))
def test_grouped_training_posterior(doubled):
    x = [-0.7, 1.1, 3.0, 0.3]
    groups = [[x[group], x[3]] if group == doubled else [x[group]] for group in range(3)]
    check_training(normal_model(4, 3), x, Grid(stats.norm, groups), design=(doubled + 0.5) / 3)


@pytest.mark.parametrize("side", ["below", "above"])
@pytest.mark.parametrize("boundary", [0.6, 5.0])
def test_restricted_training_posteriors(side, boundary):
    x, limit = [-0.7, 1.1, 0.2], {"side": side, "boundary": boundary}
    exponential = ExponentialModel(1, GammaScale(1, side, real(boundary)), real(0))
    for power, theta in (
        (2, check_training(normal_model(3, 1, **limit), x, Grid(stats.norm, [x], **limit))),
        (1, check_training(exponential, [1.3], Grid(stats.expon, [[1.3]], loc=0, **limit))),
    ):
        if side == "below":
            np.testing.assert_allclose(theta.scale**-power, boundary**-power + theta.unbounded**-power, rtol=1e-5)


every_family = pytest.mark.parametrize(
    "name", [name if name in ("Cauchy", "Gumbel") else pytest.param(name, marks=pytest.mark.slow) for name in LAWS]
)


@every_family
def test_location_training_posterior(name):
    model = LocationScaleModel(1, None, real(1.7), families.as_family(name))
    theta = check_training(model, [0.6], Grid(LAWS[name], [[0.6]], scale=1.7))
    assert (theta.scale == np.float32(1.7)).all()


@every_family
@pytest.mark.parametrize("x", [-1.2, 2.0])
def test_scale_training_posterior(name, x):
    model = LocationScaleModel(1, real(0.5), None, families.as_family(name))
    assert (check_training(model, [x], Grid(LAWS[name], [[x]], loc=0.5)).loc == 0.5).all()


@every_family
@pytest.mark.parametrize("x", [[-0.4, 1.5], [1.5, -0.4]])
def test_location_scale_training_posterior(name, x):
    model = LocationScaleModel(2, None, None, families.as_family(name))
    if name != "Cauchy":
        check_training(model, x, Grid(LAWS[name], [x]))
    else:
        check_training(model, x, CauchyGrid(x))


class CauchyGrid(Grid):
    """Two spikes at small scales defeat a grid in the location, but their convolution is again a Cauchy density.

    Given the scale, the location's CDF follows by partial fractions.
    """

    def __init__(self, x):
        self.scale_edges, t, step = cells(-17, 17, 600)
        self.loc_edges, self.centers = cells(-25, 25, 400)[0], [np.mean(x)]
        log_mass = stats.cauchy.logpdf(x[0] - x[1], scale=2 * np.exp(t)) + np.log(step)
        self.log_marginal, self.shares = special.logsumexp(log_mass), special.softmax(log_mass)
        a, z = (x[0] - x[1]) / 2 * np.exp(-t)[:, None], np.sinh(self.loc_edges)
        ratio = np.log1p(4 * z * a / (1 + (z - a) ** 2) + 0j).real / (2 * a)
        ratio = np.where(np.abs(a) < 1, ratio, np.log((1 + (z + a) ** 2) / (1 + (z - a) ** 2)) / (2 * a))
        self.given_scale = [np.diff(ratio + np.arctan(z - a) + np.arctan(z + a)) / (2 * np.pi)]


def test_point_marginal_is_the_density():
    model = LocationScaleModel(1, real(0.5), real(1.7), families.Gumbel())
    x = np.array([[-1.0, 0.5, 4]])
    np.testing.assert_allclose(jax.jit(model.log_marginal)(x, 0.5), stats.gumbel_r.logpdf(x[0], 0.5, 1.7), rtol=1e-5)


@pytest.mark.parametrize("x", [[-0.4, 1.5], [1.5, -0.5], [0.501, 30.0]])
def test_cauchy_scale_training_posterior(x):
    check_training(CauchyScaleModel(2, real(0.5), None, families.Cauchy()), x, Grid(stats.cauchy, [x], loc=0.5))


Y = np.array([-1.2, 0.3, 0.45, 0.9, 1.7, 2.6, -0.1])


def check_data(model, raw, law, groups, toward=None, observer=None, **known):
    """The noise is a scrambled Sobol sequence, whose error is far below that of as many independent draws."""
    frame, data, *_ = (observer or model).observe(raw)
    inside = model.in_frame(frame)
    batch = jax.tree.map(lambda leaf: np.asarray(leaf)[None], (inside, data))
    fit = jax.tree.map(lambda leaf: leaf[0], batch[0].fit(batch[1], 1e-6))
    toward = Unconstrained() if toward is None else toward.in_frame(frame)

    @jax.jit
    def run(model, u, data, nodes, toward):
        theta, log_weight = model.data_posterior(u, data, nodes, toward)
        some = (log_weight > -5).nonzero(size=8)[0]  # a few draws lie so far out that they weigh nothing
        return theta, log_weight, some, model.log_likelihood(data, jax.tree.map(lambda leaf: leaf[..., some], theta))

    u = stats.qmc.Sobol(model.data_noise, bits=23, seed=0).random(2**17).T + 2.0**-24
    theta, log_weight, some, log_likelihood = jax.tree.map(np.asarray, run(inside, u, data, fit.nodes, toward))
    theta = theta._replace(loc=frame.origin + frame.unit * theta.loc, scale=frame.unit * theta.scale)
    grid, weights = Grid(law, groups, **known), np.exp(log_weight.astype(float))
    assert weights.mean() == pytest.approx(1, abs=2e-3)

    # The fit leaves out a term that the likelihood leaves out too, and its prior is flat in the data's own unit.
    locs = np.broadcast_to(theta.loc[:, some], (len(groups), 8))
    scale = theta.scale[some]
    full = sum(
        (law.logpdf((np.array(group)[:, None] - loc) / scale) - np.log(scale)).sum(0)
        for group, loc in zip(groups, locs, strict=True)
    )
    left_out = full - log_likelihood
    assert np.ptp(left_out) < 1e-4
    found = fit.log_marginal + left_out.mean() + len(grid.centers) * np.log(frame.unit)
    assert found == pytest.approx(grid.log_marginal, abs=5e-4)
    return grid, theta, weights


def check_closed_form(*arguments, **keywords):
    grid, theta, weights = check_data(*arguments, **keywords)
    assert grid.distance(theta, weights) < DEVIATION


@pytest.mark.parametrize("toward", [None, Box(1.0, 2.5)])
def test_normal_data_posterior(toward):
    check_closed_form(normal_model(2, 1), Y, stats.norm, [Y], toward)


def test_fixed_mean_data_posterior():
    check_closed_form(normal_model(2, 0), Y, stats.norm, [Y], loc=0.4)


def test_grouped_data_posteriors():
    groups = [Y[:1], Y[1:4], Y[4:]]
    check_closed_form(normal_model(4, 3), groups, stats.norm, groups)
    check_closed_form(normal_model(4, 1), groups, stats.norm, [Y], observer=normal_model(4, 3))


@pytest.mark.parametrize("side", ["below", "above"])
@pytest.mark.parametrize("boundary", [0.9, 2.5])
def test_restricted_data_posteriors(side, boundary):
    limit = {"side": side, "boundary": boundary}
    check_closed_form(normal_model(3, 1, **limit), Y, stats.norm, [Y], **limit)
    model = ExponentialModel(1, GammaScale(1, side, real(boundary)), real(0))
    check_closed_form(model, np.abs(Y), stats.expon, [np.abs(Y)], loc=0, **limit)


@pytest.mark.parametrize(
    ("kind", "name", "known"),
    [
        (LocationScaleModel, "Cauchy", {}),
        pytest.param(CauchyScaleModel, "Cauchy", {"loc": 0.5}, marks=pytest.mark.slow),
        pytest.param(LocationScaleModel, "Gumbel", {}, marks=pytest.mark.slow),
        pytest.param(LocationScaleModel, "Gumbel", {"loc": 0.5}, marks=pytest.mark.slow),
        pytest.param(LocationScaleModel, "Laplace", {"scale": 1.7}, marks=pytest.mark.slow),
    ],
)
def test_numerical_data_posterior(kind, name, known):
    """Its draws are quadrature nodes, which give the means of smooth functions and not the CDF."""
    fixed = [real(known[part]) if part in known else None for part in ("loc", "scale")]
    grid, theta, weights = check_data(kind(2, *fixed, families.as_family(name)), Y, LAWS[name], [Y], **known)
    if grid.scale_edges is not None:
        t = (grid.scale_edges[1:] + grid.scale_edges[:-1]) / 2
        for power in 1, 2:
            assert np.mean(weights * np.log(theta.scale) ** power) == pytest.approx(grid.shares @ t**power, abs=2e-3)
    for center, given in zip(grid.centers, grid.given_scale, strict=True):
        s, found = (grid.loc_edges[1:] + grid.loc_edges[:-1]) / 2, np.arcsinh((theta.loc[0] - center) / theta.scale)
        for power in 1, 2:
            assert np.mean(weights * found**power) == pytest.approx(grid.shares @ given @ s**power, abs=2e-3)
