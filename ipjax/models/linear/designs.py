"""Two designs as a base, the intersection of their column spaces, and the directions that each adds to it."""

import math
from typing import NamedTuple

import jax
import numpy as np

from ipjax.data import root_mean_square
from ipjax.models.linear.evidence import MOST_ADDED
from ipjax.models.linear.factoring import ROLES, Factored
from ipjax.models.linear.polynomials import raw_coefficients
from ipjax.numerics.modules import Module, field
from ipjax.numerics.tracing import Array, namespace

_SAME_DIRECTION = 1e-7  # an angle that a column saved in single precision can be off by


class Span(Module):
    """One model's column space. Its coordinates are orthonormal: first the shared columns', then `directions`."""

    directions: Array  # in the coordinates beyond the shared columns'; the added ones come last
    to_coefficients: Array  # in the order of `names`
    to_noise: Array  # from coordinates to each column's part in the rounding of the fit
    names: tuple[str, ...] = field(static=True)
    added: int = field(static=True)


class Fitted(NamedTuple):
    """One model's least-squares fit of a batch of responses. Lengths are in the response's units."""

    coordinates: Array
    residual: Array  # its length
    explained: Array  # the length of the fit along the added directions
    rounding: Array  # the length by which the fit may be off


class Designs(Module):
    """The numbers are leaves, so that a function compiled for one pair of designs serves any of the same sizes."""

    basis: Array  # (values of a response, coordinates), orthonormal
    root_weights: Array | None
    ones: Array  # the first coordinate of a constant response, if that is all of it; otherwise 0
    spans: tuple[Span, Span]
    shared: int = field(static=True)  # equal columns
    rows: int = field(static=True)
    df: int = field(static=True)  # the base's residual degrees of freedom

    @staticmethod
    def of(factored: Factored, basis: Array, root_weights: Array | None = None, ones: float = 0.0) -> "Designs":
        shared, first, second = factored.shared, _orthonormal(factored, 0), _orthonormal(factored, 1)
        null, null_common = _turned(first, second, shared)
        alternative, alternative_common = _turned(second, first, shared)
        common = min(null_common, alternative_common)
        spans = []
        for which, model in enumerate((null, alternative)):
            names, place = factored.names[which], factored.places[which]
            to_coefficients = raw_coefficients(
                model.inverse[np.argsort(np.argsort(place))], factored.polynomials[which]
            )
            to_noise, added = model.noise[:, None] * model.inverse, len(place) - shared - common
            spans.append(Span(model.directions, to_coefficients, to_noise, names, added))
        check_added([span.added for span in spans])
        if not any(span.added for span in spans):
            raise ValueError("the two designs span the same column space, so they are the same model")
        df = factored.rows - factored.absorbed - shared - common
        return Designs(basis, root_weights, np.float64(ones), (spans[0], spans[1]), shared, factored.rows, df)

    def fit(self, y: Array) -> tuple[Fitted, Fitted]:
        """Of responses along the last axis."""
        xp = namespace(self, y)
        size = _length(y if self.root_weights is None else y * self.root_weights)
        # Differences from one value are exact far from zero.
        level = xp.where(self.ones != 0, y[..., :1], 0)
        y = y - level if self.root_weights is None else (y - level) * self.root_weights
        with jax.default_matmul_precision("highest"):
            coordinates = y @ self.basis
            outside = _length(y - coordinates @ self.basis.T)
            coordinates = coordinates + level * self.ones * (np.arange(coordinates.shape[-1]) == 0)
            shared, rest = coordinates[..., : self.shared], coordinates[..., self.shared :]
            fits = []
            for span in self.spans:
                own = rest @ span.directions
                unfitted = rest - own @ span.directions.T
                residual = _length(xp.concatenate([outside[..., None], unfitted], -1))
                explained = _length(own[..., own.shape[-1] - span.added :])
                own = xp.concatenate([shared, own], -1)
                rounding = _length(own @ span.to_noise.T) + 2 * xp.finfo(size.dtype).eps * size
                fits.append(Fitted(own, residual, explained, rounding))
        return fits[0], fits[1]


def check_added(counts: list[int]) -> None:
    for role, count in zip(ROLES, counts, strict=True):
        if count > MOST_ADDED:
            raise ValueError(
                f"the {role} model adds at least {count:,} columns to those that both models span, "
                f"and the limit is {MOST_ADDED}"
            )


def _length(vectors: Array) -> Array:
    if not vectors.shape[-1]:
        return vectors.sum(-1)
    return root_mean_square(vectors) * math.sqrt(vectors.shape[-1])


class _Basis(NamedTuple):
    """One design, with its columns in the order of R."""

    directions: np.ndarray
    inverse: np.ndarray  # from orthonormal coordinates to coefficients
    noise: np.ndarray


def _orthonormal(factored: Factored, which: int) -> _Basis:
    """Refuses a column whose distance from the earlier ones' span is no more than their rounding can explain."""
    from scipy.linalg.lapack import dtrtri

    order, shared = np.argsort(factored.places[which]), factored.shared
    place, names = factored.places[which][order], [factored.names[which][j] for j in order]
    noise, triangle = factored.noise[place], factored.triangle[: len(place), place]
    directions, triangle[shared:, shared:] = np.linalg.qr(factored.triangle[shared:, place[shared:]])
    fault = f"the {ROLES[which]} design has collinear columns"
    for j in np.flatnonzero(noise == 0):
        raise ValueError(f"{fault}: {names[j]!r} is zero in every row")
    if not len(place):
        return _Basis(directions, triangle, noise)

    scaled = triangle / noise
    np.fill_diagonal(scaled, np.where(abs(scaled.diagonal()) < 1e-3, 1e-3, scaled.diagonal()))
    inverse = dtrtri(scaled)[0]
    with np.errstate(all="ignore"):  # columns after a collinear one may overflow
        collinear = np.flatnonzero(~(abs(inverse).sum(0) < 1))
    for j in collinear:
        parts = abs(inverse[:j, j])
        others = [repr(names[i]) for i in np.flatnonzero(parts > 1e-7 * parts.max(initial=0))]
        listed = ", ".join(others[:12]) + f" and {len(others) - 12} more" * (len(others) > 12)
        raise ValueError(f"{fault}, to within rounding: {names[j]!r} is a linear combination of {listed}")
    return _Basis(directions, inverse / noise[:, None], noise)


def _turned(model: _Basis, other: _Basis, shared: int) -> tuple[_Basis, int]:
    """With its directions in order of their angles to the other's space, and how many of them lie in it."""
    if not model.directions.size or not other.directions.size:
        return model, 0
    along = other.directions.T @ model.directions
    _, sines, turn = np.linalg.svd(model.directions - other.directions @ along, full_matrices=False)
    sines, turn = sines[::-1], turn[::-1].T
    inverse = np.hstack([model.inverse[:, :shared], model.inverse[:, shared:] @ turn])
    other_inverse = other.inverse[:, shared:] @ along @ turn
    noise = model.noise @ abs(inverse[:, shared:]) + other.noise @ abs(other_inverse)
    common = np.count_nonzero(sines <= np.maximum(noise, _SAME_DIRECTION))
    return _Basis(model.directions @ turn, inverse, model.noise), int(common)
