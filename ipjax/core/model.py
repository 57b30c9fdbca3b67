"""The four methods that make a model."""

import abc
from collections.abc import Callable

from ipjax.core.constraint import Constraint
from ipjax.numerics.tracing import Array, PyTree


class Model(abc.ABC):
    """A model, as pure JAX functions of one chain. Its parameters `theta` are any pytree of floats, vectors included.

    Two of them make a problem with `ipjax.problems.pair`. The four methods allow the papers' ergodic estimator, and
    two optional ones add to that:

    - `log_marginal(y)`, the log-density of a sample of any length under the default prior, gives an estimator whose
      variance does not grow with the data's size, if both models have it;
    - `log_prior(theta)`, the log default prior, lets `ipjax.check_model` test `posterior`.

    A model with `covariates` (docs/covariates.md) gets them, at the sample's rows, as one more argument of every method
    but `start`, and simulates a value for each row. In place of `log_marginal` it may have
    `log_posterior(theta, x, covariates)`, the normalised log-density of what `posterior` draws.

    Attributes:
        size: the number of values in a training sample. Without covariates, it is the same for both models.
        covariates: an array, or a pytree of them, with a row for each observation.
        draw_rows: a function from a key to the `size` rows of a training sample. By default they are
            `ipjax.full_rank_rows(covariates, size)`.

    >>> class UnitVariance(ipjax.Model):
    ...     size = 1
    ...     def start(self):
    ...         return {"mu": 0.0}
    ...     def simulate(self, key, theta, constraint):
    ...         return constraint.sample(key, "normal", theta["mu"], 1.0, self.size)
    ...     def posterior(self, key, x):
    ...         return {"mu": x[0] + jax.random.normal(key)}
    ...     def log_likelihood(self, y, theta):
    ...         return jax.scipy.stats.norm.logpdf(y, theta["mu"]).sum()
    >>> problem = ipjax.problems.pair(ipjax.model_from_family("normal", 0.0, 1.0), UnitVariance())
    """

    size: int
    log_marginal: Callable[[Array], Array] | None = None
    log_prior: Callable[..., Array] | None = None
    log_posterior: Callable[..., Array] | None = None
    covariates: PyTree = None
    draw_rows: Callable[[Array], Array] | None = None

    @abc.abstractmethod
    def start(self) -> PyTree:
        """The parameters at which chains begin."""

    @abc.abstractmethod
    def simulate(self, key: Array, theta: PyTree, constraint: Constraint) -> Array:
        """A training sample, truncated to the constraint. `constraint.sample` draws one safely and differentiably."""

    @abc.abstractmethod
    def posterior(self, key: Array, x: Array) -> PyTree:
        """A draw from the default posterior of a training sample."""

    @abc.abstractmethod
    def log_likelihood(self, y: Array, theta: PyTree) -> Array:
        """The log-density of a sample of any length."""
