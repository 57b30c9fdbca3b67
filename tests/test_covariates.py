"""Users' models with covariates, starting from the manual's Poisson regression."""

import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ipjax
from ipjax.numerics import lapack
from ipjax.numerics.fingerprints import Fingerprinted
from scripts import plain_regressions
from tests.test_manners import compilations

PAGE = (pathlib.Path(__file__).parents[1] / "docs" / "covariates.md").read_text("utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
NAMES = {}
exec(EXAMPLE.partition("\ndose =")[0], NAMES)
Poisson, (ONES, DESIGN, Y), BOX = NAMES["Poisson"], plain_regressions.POISSON, ipjax.Box(10.0, center=0.0)


def changed(design=DESIGN, **members):
    model = Poisson(design)
    vars(model).update(members)
    return model


class Groups(ipjax.Model):
    """Unit-variance normal means, picked by integer codes. A training sample has one row from each group."""

    def __init__(self, codes):
        self.covariates, self.size = {"group": codes}, codes.max() + 1

    def draw_rows(self, key):
        return jnp.arange(self.size) + self.size * jax.random.randint(key, (), 0, 2)

    def start(self):
        return {"means": jnp.zeros(self.size)}

    def simulate(self, key, theta, constraint, covariates):
        return constraint.sample(key, "normal", theta["means"][covariates["group"]], 1.0, len(covariates["group"]))

    def posterior(self, key, x, covariates):
        return {"means": x + jax.random.normal(key, x.shape)}

    def log_likelihood(self, y, theta, covariates):
        return jax.scipy.stats.norm.logpdf(y, theta["means"][covariates["group"]]).sum()


def test_the_manual_needs_under_forty_lines():
    assert EXAMPLE.count("\n") < 40


def test_each_model_has_its_own_size_rows_and_kinds_of_covariates():
    problem = ipjax.problems.pair(Groups(np.zeros(6, int)), Groups(np.arange(6) % 3))
    keys, box = jax.random.split(jax.random.key(0), (2, 4000)), ipjax.Box(100.0)
    state = ipjax.chain.init(keys[0], problem, box)
    step = ipjax.chain.step(keys[1], state, problem, box)[1]
    assert (step.x.shape, step.x_back.shape, step.alternative["means"].shape) == ((4000, 3), (4000, 1), (4000, 3))
    assert abs(np.var(step.null["means"]) - 4) < 4 * 4 * (2 / 4000) ** 0.5  # four steps of variance 1


@pytest.mark.parametrize("order", [2, 8, 40])
def test_a_users_factorisations_never_come_in_batches_that_could_hang_the_cpu_backend(order):
    generator = np.random.default_rng(0)
    matrices, sides = generator.normal(size=(6, 40, order, order)) + 20 * np.eye(order), generator.normal(size=order)
    solve = Fingerprinted(jnp.linalg.solve, "solve", matrices[0, 0], sides)

    def twice_mapped(scale):
        return jax.vmap(jax.vmap(solve, (0, None)), (0, None))(matrices, scale * sides)

    def with_slope(scale):
        return jax.jvp(twice_mapped, (scale,), (1.0,))

    assert order**3 <= lapack.work(jax.make_jaxpr(with_slope)(1.0)) <= max(order**3, 40_000)
    for found in jax.jit(with_slope)(1.0):
        assert np.allclose(found, np.linalg.solve(matrices, sides), atol=1e-5)
    inverse = jax.jit(jax.jacfwd(solve, 1))(matrices[0, 0], sides)
    assert np.allclose(inverse, np.linalg.inv(matrices[0, 0]), atol=1e-5)


@pytest.mark.slow
def test_poisson_regression_agrees_with_a_plain_chain_and_compiles_once():
    def run(design):
        return ipjax.bayes_factor(ipjax.problems.pair(Poisson(ONES), Poisson(design)), Y, BOX, target_se=0.02)

    value, error = plain_regressions.REFERENCES["Poisson, counts up to 10"]
    first = run(DESIGN)
    with compilations() as seen:
        moved = run(DESIGN @ [[1, 2020], [0, 1]])  # the same model, in years
    assert seen == []
    for result in first, moved:
        assert result.reliable and abs(result.log_bf10 - value) < 4 * np.hypot(result.se, error)


@pytest.mark.slow
@pytest.mark.parametrize(("slope", "constant", "fault"), [(0, 0.2, "integrate to 1"), (0.3, 0, "disagrees with log_p")])
def test_check_model_finds_a_wrong_posterior_density(slope, constant, fault):
    right = Poisson(DESIGN).log_posterior
    model = changed(log_posterior=lambda theta, *rest: right(theta, *rest) + slope * theta["beta"][0] + constant)
    with pytest.raises(ipjax.ModelError, match=fault):
        ipjax.check_model(model, BOX)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (changed(DESIGN[:10]), "the same rows"),
        (changed(covariates=DESIGN * np.nan), "covariates must be finite"),
        (changed(covariates={"a": Y, "b": Y[1:]}), "a row for each observation"),
        (changed(covariates={"a": Y}), "give draw_rows"),
        (changed(draw_rows=lambda key: jnp.array([0, 16])), "gave the row 16"),
        (changed(draw_rows=lambda key: jnp.zeros(2)), "must return 2 integers"),
        (changed(simulate=lambda *_: jnp.zeros(2)), "a value for each row"),
        (ipjax.model_from_family("normal", 0.0, 1.0), "both models need covariates"),
    ],
)
def test_mistakes_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        ipjax.problems.pair(Poisson(ONES), model)


def test_data_and_sets_must_suit_the_covariates():
    problem = ipjax.problems.pair(Poisson(ONES), Poisson(DESIGN))
    with pytest.raises(ValueError, match="16 rows, but the data have 15"):
        ipjax.bayes_factor(problem, Y[1:], BOX)
    with pytest.raises(ValueError, match="two sizes need a Box"):
        ipjax.bayes_factor(problem, Y, ipjax.Ball(10.0))
