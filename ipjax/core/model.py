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

    Attributes:
        size: the number of values in a training sample, the same for both models.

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
    log_prior: Callable[[PyTree], Array] | None = None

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
