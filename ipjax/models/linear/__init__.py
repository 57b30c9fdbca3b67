"""Normal linear models. A training sample is the response at a random set of rows.

With B an orthogonal basis of the design, the mean is a + B (loc - a), where the anchor a is the first location if
there is an intercept, and zero otherwise. Every location then moves with the frame, as in any other model.
The vector `Data.means` holds, for each model of the pair in turn, its residual scale and its fitted locations.
"""

import functools
import hashlib
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from ipjax import data as checked
from ipjax.core.constraint import Constraint, Frame, Law
from ipjax.core.model import Chart
from ipjax.core.values import Data, Nodes, Observed, Theta
from ipjax.families import Normal
from ipjax.models.design_matrix import DesignMatrix
from ipjax.models.normal import LeastSquares, NormalModel, above_rounding
from ipjax.models.training_sets import TrainingSets
from ipjax.numerics import least_squares, noise
from ipjax.numerics.lanes import dot, once, row_sum
from ipjax.numerics.modules import field
from ipjax.numerics.special import LOG_SQRT_2PI
from ipjax.numerics.tracing import Array, namespace

_MOST_FACTORED = 2**19  # numbers, which become constants of the compiled code
_LEAST_ERRATIC = 6  # rows of a training sample
ROLES = "null", "alternative"


class Designs:
    """The two designs and their training sets. It stands for its content, so that equal designs share compiled code."""

    def __init__(self, null: DesignMatrix, alternative: DesignMatrix) -> None:
        self.matrices, self.size = (null, alternative), max(null.rank, alternative.rank) + 1
        hashed = hashlib.sha256()
        for matrix in self.matrices:
            hashed.update(repr((matrix.names, matrix.values.shape)).encode() + matrix.values.tobytes())
        self.digest = hashed.hexdigest()[:32]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Designs) and other.digest == self.digest

    def __repr__(self) -> str:
        return f"Designs({self.digest})"

    @functools.cached_property
    def training(self) -> TrainingSets:
        null, alternative = self.matrices
        binding = [alternative] if alternative.spans(null) else [null] if null.spans(alternative) else self.matrices
        values = np.column_stack([matrix.values for matrix in binding])
        return TrainingSets([matrix.basis for matrix in binding], values, self.size)

    @functools.cached_property
    def factored(self) -> list[least_squares.Factored] | None:
        sets = self.training.sets
        if sets is None or len(sets) * self.size**2 > _MOST_FACTORED:
            return None
        return [least_squares.Factored(matrix.basis[sets]) for matrix in self.matrices]


class ResponseModel(NormalModel):
    """A model that reads a response. As it stands it has no predictors: its design is empty, or a constant."""

    designs: Designs = field(static=True, kw_only=True)
    which: int = field(static=True, kw_only=True)  # its place in the pair

    @property
    def matrix(self) -> DesignMatrix:
        return self.designs.matrices[self.which]

    @property
    def chart(self) -> Chart | None:
        erratic = self.size >= _LEAST_ERRATIC and self.designs.training.extrapolation > 2
        return Chart(self.degrees, max(0.6, 0.42 * (self.size - 1)), False, self.groups == 1, erratic)

    def observe(self, raw: Any) -> Observed:
        y, rows = checked.as_values(raw), len(self.matrix.basis)
        if y.shape[-1] != rows:
            raise ValueError(f"the designs have {rows} rows, but the response has {y.shape[-1]} along its last axis")
        xp, spread, fits, scales = namespace(y), checked.spread_of(y), [], []
        magnitude = xp.maximum(abs(spread.lowest), abs(spread.highest))
        for role, matrix in zip(ROLES, self.designs.matrices, strict=True):
            target = y - spread.mean[..., None] * matrix.has_intercept
            fits.append(target @ matrix.basis / rows)
            scales.append(checked.root_mean_square(target - fits[-1] @ matrix.basis.T))
            exact = checked.is_constant(scales[-1], magnitude + 1e3 * spread.rms)
            checked.refuse(exact, f"the {role} model fits the response perfectly, so there is no variance to estimate")
        unit = xp.minimum(*scales)
        means = xp.concatenate([scales[0][..., None], fits[0], scales[1][..., None], fits[1]], -1) / unit[..., None]
        return Observed(Frame(spread.mean, unit), Data(xp.full_like(means[..., :1], rows), means), spread)

    def _estimates(self, data: Data) -> tuple[Array, Array]:
        """The residual scale, and the coordinates of the fit in the basis."""
        start = self.which * (1 + self.designs.matrices[0].rank)
        return data.means[start], data.means[start + 1 : start + 1 + self.groups]

    def data_fit(self, data: Data) -> LeastSquares:
        scale, fitted = self._estimates(data)
        means = fitted if self.groups else self.mean[None]
        return LeastSquares(means, jnp.broadcast_to(data.counts, means.shape), 2 * jnp.log(scale))

    def in_basis(self, loc: Array) -> Array:
        return loc

    def widened_posterior(self, u: Array, x: Array, design: Array, reach: Array) -> tuple[Theta, Array]:
        means, _, total = self.training_fit(x, design)
        scale, log_weight = self.scale.widened(u[0], total, self.degrees, reach)
        return Theta(once(means + self.groups * scale * self.size**-0.5 * noise.normal(u[-1])), scale), log_weight

    def log_likelihood(self, data: Data, theta: Theta) -> Array:
        means, _, residual = self.data_fit(data)
        squares = jnp.exp(residual) + row_sum((means[:, None] - self.in_basis(theta.loc)) ** 2)
        return -data.counts[0] * (jnp.log(theta.scale) + (squares / theta.scale**2 - 1) / 2)

    def parameters(self, theta: Theta) -> dict[str, Array]:
        values = namespace(theta).tensordot(self.matrix.to_coefficients, self.in_basis(theta.loc)[: self.groups], 1)
        named = dict(zip(self.matrix.names, values, strict=True))
        return {**named, "residual sigma" if "sigma" in named else "sigma": theta.scale}


class LinearModel(ResponseModel):
    """`groups` counts the columns. With no intercept, `mean` is the response's zero, in the current frame."""

    @classmethod
    def of(cls, designs: Designs, which: int) -> Self | ResponseModel:
        matrix = designs.matrices[which]
        kind = cls if matrix.rank > matrix.has_intercept else ResponseModel
        return kind(
            designs.size, matrix.rank, None if matrix.has_intercept else np.float64(0), designs=designs, which=which
        )

    @property
    def chart(self) -> None:
        return None

    @property
    def nanoseconds(self) -> float:
        solving = 1.5 if self.designs.factored else 1 + 0.25 * self.groups
        # Past this limit the budget would run too few chains for splitting, which many columns need most.
        return min(20 + self.size * (4 + self.groups * solving), 950)

    def _moved(self, values: Array, sign: int) -> Array:
        """Add or remove the anchor."""
        if self.mean is not None:
            return values + sign * self.mean
        return namespace(values).concatenate([values[:1], values[1:] + sign * values[:1]])

    def in_basis(self, loc: Array) -> Array:
        return self._moved(loc, -1)

    def scatter(self, theta: Theta) -> Array:
        """The variance of the response over all the rows."""
        return theta.scale**2 + (self.in_basis(theta.loc)[self.matrix.has_intercept :] ** 2).sum(0)

    def _columns(self, design: Array, dtype: np.dtype) -> Array:
        """Shape (columns, size, lanes)."""
        return least_squares.pick(self.matrix.basis, self.designs.training.rows(design), dtype)

    def law(self, theta: Theta, design: Array) -> Law:
        columns = self._columns(jnp.broadcast_to(design, theta.scale.shape), theta.scale.dtype)
        loc = dot(columns, once(self.in_basis(theta.loc))[:, None], -3)
        return Law(Normal(), self.size, once(loc if self.mean is None else loc + self.mean), theta.scale)

    def _solve(self, x: Array, design: Array) -> tuple[least_squares.Solution, Array, Array]:
        """The fit about a level, that level, and half the sum of squares."""
        level, design = x[0] if self.mean is None else self.mean, jnp.broadcast_to(design, x.shape[1:])
        if self.designs.factored:
            fit = self.designs.factored[self.which].solve(self.designs.training.place(design), x - level)
        else:
            fit = least_squares.by_gram_schmidt(self._columns(design, x.dtype), x - level)
        return fit, level, above_rounding(fit.squares / 2, x)

    def _given(self, scale: Array, u: Array, fit: least_squares.Solution, level: Array) -> Theta:
        drawn = once(fit.coefficients(once(scale * noise.normal(u[-self.groups :]))))
        return Theta(once(self._moved(drawn, 1) + level if self.mean is None else drawn + level), scale)

    def posterior(self, u: Array, x: Array, design: Array) -> Theta:
        fit, level, total = self._solve(x, design)
        return self._given(once(self.scale.posterior(u[: -self.groups], total, self.degrees).scale), u, fit, level)

    def widened_posterior(self, u: Array, x: Array, design: Array, reach: Array) -> tuple[Theta, Array]:
        fit, level, total = self._solve(x, design)
        scale, log_weight = self.scale.widened(u[0], total, self.degrees, reach)
        return self._given(once(scale), u, fit, level), log_weight

    def log_marginal(self, x: Array, design: Array) -> Array:
        fit, _, total = self._solve(x, design)
        return self.scale.log_marginal(total, self.degrees) - self.degrees * LOG_SQRT_2PI - fit.log_volume

    def pull(self, means: Array, counts: Array, toward: Constraint) -> tuple[Array, Array]:
        """Only an intercept is pulled toward a box that misses the data."""
        if self.mean is not None:
            return jnp.zeros_like(means), 0.0
        shift, squares = super().pull(means[:1], counts[:1], toward)
        return jnp.pad(shift, (0, self.groups - 1)), squares

    def data_posterior(self, u: Array, data: Data, nodes: Nodes | None, toward: Constraint) -> tuple[Theta, Array]:
        theta, log_weight = super().data_posterior(u, data, nodes, toward)
        return theta._replace(loc=once(self._moved(theta.loc, 1))), log_weight
