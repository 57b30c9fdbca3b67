"""Standard distributions. Location, scale and location-scale models are built from these."""

import abc
import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from ipjax.numerics import noise, special, splines, truncated
from ipjax.numerics.lanes import larger
from ipjax.numerics.tracing import Array, as_finite, precisely
from ipjax.numerics.truncated import Truncation

__all__ = [
    "Cauchy",
    "Exponential",
    "Family",
    "Gumbel",
    "Laplace",
    "Lifetime",
    "LogExponential",
    "Logistic",
    "Normal",
    "StudentT",
]


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    """A continuous law on the real line, given by its log-density and the log odds of its CDF.

    A subclass gives its `name`, `log_density`, `log_odds` and `from_log_odds`.

    >>> class Wide(ipjax.families.Family):
    ...     name = "wide logistic"
    ...     log_density = lambda self, z: jax.scipy.stats.logistic.logpdf(z, scale=2)
    ...     log_odds = lambda self, z: z / 2
    ...     from_log_odds = lambda self, odds: 2 * odds
    >>> print(f"{Wide().quantile(0.75):.2f}")
    2.20
    """

    name: ClassVar[str]

    @property
    def tail_index(self) -> float:
        """The power at which the tail probability falls; infinite for tails lighter than any power."""
        return math.inf

    @property
    def mass_below_zero(self) -> float:
        return float(precisely(lambda: jax.nn.sigmoid(self.log_odds(jnp.zeros(())))))

    @abc.abstractmethod
    def log_density(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def log_odds(self, z: Array) -> Array:
        """log(F(z) / (1 - F(z))), which keeps its digits in both tails."""

    @abc.abstractmethod
    def from_log_odds(self, odds: Array) -> Array:
        """The inverse of `log_odds`."""

    def quantile(self, u: Array) -> Array:
        return self.from_log_odds(special.logit(u))

    def truncated(self, loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
        return truncated.truncated_by_log_odds(
            self.log_density, self.log_odds, self.from_log_odds, loc, scale, low, high
        )

    def __str__(self) -> str:
        return self.name


def _log_tail(odds: Array) -> Array:
    """The log of the smaller tail's probability."""
    return jax.nn.log_sigmoid(-jnp.abs(odds))


def _sign(z: Array) -> Array:
    return jnp.where(z < 0, -1, 1).astype(z.dtype)


class Normal(Family):
    """The density is exp(-z² / 2) / √(2π).

    >>> print(f"{ipjax.families.Normal().quantile(np.array(0.9)):.3f}")
    1.282
    """

    name = "normal"

    def log_density(self, z: Array) -> Array:
        return -0.5 * z * z - special.LOG_SQRT_2PI

    def log_odds(self, z: Array) -> Array:
        return special.log_normal_tail(-z) - special.log_normal_tail(z)

    def from_log_odds(self, odds: Array) -> Array:
        return -_sign(odds) * ndtri(jnp.exp(_log_tail(odds)))

    def quantile(self, u: Array) -> Array:
        return noise.normal(u)

    def truncated(self, loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
        return truncated.truncated_normal(loc, scale, low, high)


class Laplace(Family):
    """The density is exp(-|z|) / 2.

    >>> print(f"{ipjax.families.Laplace().quantile(np.array(0.9)):.3f}")
    1.609
    """

    name = "Laplace"

    def log_density(self, z: Array) -> Array:
        return -jnp.abs(z) - math.log(2)

    def log_odds(self, z: Array) -> Array:
        return z + _sign(z) * jnp.log1p(-jnp.expm1(-jnp.abs(z)))

    def from_log_odds(self, odds: Array) -> Array:
        return -_sign(odds) * (_log_tail(odds) + math.log(2))

    def truncated(self, loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
        return truncated.truncated_laplace(loc, scale, low, high)


class Cauchy(Family):
    """The density is 1 / (π (1 + z²)).

    >>> print(f"{ipjax.families.Cauchy().quantile(np.array(0.9)):.3f}")
    3.078
    """

    name = "Cauchy"
    tail_index = 1.0

    def log_density(self, z: Array) -> Array:
        return -jnp.log(math.pi * (1 - larger(-z * z, -jnp.finfo(z.dtype).max / 4)))

    def log_odds(self, z: Array) -> Array:
        return jnp.log(jnp.arctan2(1, -z) / jnp.arctan2(1, z))

    def from_log_odds(self, odds: Array) -> Array:
        size = jnp.abs(odds)
        far = size > 36  # where the derivative of a ratio would overflow in float32
        near = -self.quantile(jax.nn.sigmoid(-jnp.where(far, 0, size)))
        return _sign(odds) * jnp.where(far, jnp.exp(size - math.log(math.pi)), near)

    def quantile(self, u: Array) -> Array:
        # A ratio of sines is accurate in both tails, and XLA vectorises sin but not tan.
        return jnp.sin(math.pi * (u - 0.5)) / jnp.sin(math.pi * jnp.minimum(u, 1 - u))

    def truncated(self, loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
        return truncated.truncated_cauchy(loc, scale, low, high)


class Logistic(Family):
    """The CDF is 1 / (1 + exp(-z)).

    >>> print(f"{ipjax.families.Logistic().quantile(np.array(0.9)):.3f}")
    2.197
    """

    name = "logistic"

    def log_density(self, z: Array) -> Array:
        return special.logistic_log_density(z)

    def log_odds(self, z: Array) -> Array:
        return z

    def from_log_odds(self, odds: Array) -> Array:
        return odds

    def truncated(self, loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
        return truncated.truncated_logistic(loc, scale, low, high)


class LogExponential(Family):
    """The log of an exponential variable: Gumbel's law for minima.

    >>> print(f"{ipjax.families.LogExponential().quantile(np.array(0.9)):.3f}")
    0.834
    """

    name = "log-exponential"

    def log_density(self, z: Array) -> Array:
        return z - special.bounded_exp(z)

    def log_odds(self, z: Array) -> Array:
        rate = special.bounded_exp(jnp.where(z < -35, -35, z))
        return jnp.where(z < -35, z, special.log1mexp(rate) + rate)

    def from_log_odds(self, odds: Array) -> Array:
        return jnp.where(odds < -35, odds, jnp.log(jax.nn.softplus(jnp.where(odds < -35, -35, odds))))

    def truncated(self, loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
        return truncated.truncated_log_exponential(loc, scale, low, high)


class Gumbel(Family):
    """Gumbel's law for maxima.

    >>> print(f"{ipjax.families.Gumbel().quantile(np.array(0.9)):.3f}")
    2.250
    """

    name = "Gumbel"

    def log_density(self, z: Array) -> Array:
        return LogExponential().log_density(-z)

    def log_odds(self, z: Array) -> Array:
        return -LogExponential().log_odds(-z)

    def from_log_odds(self, odds: Array) -> Array:
        return -LogExponential().from_log_odds(-odds)

    def truncated(self, loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
        return truncated.truncated_log_exponential(loc, scale, low, high, mirror=True)


class Exponential(Family):
    """Positive values only, so it serves as a scale model and not as a location one.

    >>> print(f"{ipjax.families.Exponential().quantile(np.array(0.9)):.3f}")
    2.303
    """

    name = "exponential"

    def log_density(self, z: Array) -> Array:
        return -z

    def log_odds(self, z: Array) -> Array:
        return special.log1mexp(z) + z

    def from_log_odds(self, odds: Array) -> Array:
        return jax.nn.softplus(odds)

    def quantile(self, u: Array) -> Array:
        return -jnp.log1p(-u)

    def truncated(self, loc: Array, scale: Array, low: Array, high: Array) -> Truncation:
        return truncated.truncated_exponential(loc, scale, low, high)


_T_KNOTS, _T_REACH = 4097, 40.0


@dataclasses.dataclass(frozen=True)
class StudentT(Family):
    """Student's t.

    Args:
        df: the degrees of freedom, from 0.5 to 100.

    >>> print(f"{ipjax.families.StudentT(4).quantile(np.array(0.9)):.3f}")
    1.533
    """

    df: float
    name = "Student t"

    def __post_init__(self) -> None:
        if np.ndim(self.df) or not 0.5 <= as_finite(self.df, "df") <= 100:
            raise ValueError(f"df must be one number from 0.5 to 100 (use the normal family beyond), not {self.df}")

    @property
    def tail_index(self) -> float:
        return self.df

    def log_density(self, z: Array) -> Array:
        constant = math.lgamma((self.df + 1) / 2) - math.lgamma(self.df / 2) - 0.5 * math.log(self.df * math.pi)
        return constant - (self.df + 1) * jnp.log(jnp.hypot(1, z * self.df**-0.5))

    def log_odds(self, z: Array) -> Array:
        stretched = jnp.arcsinh(jnp.abs(z))
        beyond = self.df * jax.nn.relu(stretched - _T_REACH)  # past the table, the tail is a pure power
        return _sign(z) * (jnp.sinh(_read(_student_tables(self.df)[0], stretched)) + beyond)

    def from_log_odds(self, odds: Array) -> Array:
        table = _student_tables(self.df)[1]
        beyond = jax.nn.relu(jnp.abs(odds) - math.sinh(table[1])) / self.df
        return _sign(odds) * jnp.sinh(_read(table, jnp.arcsinh(jnp.abs(odds))) + beyond)

    def __str__(self) -> str:
        return f"Student t ({self.df:g} df)"


def _read(table: tuple[np.ndarray, float], at: Array) -> Array:
    coefficients, reach = table[0].astype(at.dtype), table[1]
    position = jnp.minimum(at / reach, 1) * (_T_KNOTS - 1)
    return splines.combine(lambda index: splines.lookup(coefficients, index), position, _T_KNOTS)


@functools.cache
def _student_tables(df: float) -> list[tuple[np.ndarray, float]]:
    """Splines between asinh(z) and asinh(log odds). JAX has no inverse of the incomplete beta function."""
    from scipy import interpolate
    from scipy import special as scipy_special

    stretched = np.linspace(0, _T_REACH, 8 * _T_KNOTS)
    z = np.sinh(stretched)
    x, a = df / (df + z * z), df / 2
    series = (
        np.log(scipy_special.hyp2f1(a, 0.5, a + 1, x)) + a * np.log(x) - math.log(df) - scipy_special.betaln(a, 0.5)
    )
    log_tail = np.where(x < 0.5, series, np.log(scipy_special.stdtr(df, -np.minimum(z, 2 * df**0.5))))
    odds = np.arcsinh(np.log1p(-np.exp(log_tail)) - log_tail)
    tables = []
    for source, target in (stretched, odds), (odds, stretched):
        knots, step = np.linspace(0, source[-1], _T_KNOTS, retstep=True)
        fine = interpolate.CubicSpline(source, target)
        ends = [(2, 0.0)], [(2, float(fine(knots[-1], 2)))]
        spline = interpolate.make_interp_spline(knots, fine(knots), t=step * np.arange(-3, _T_KNOTS + 3), bc_type=ends)
        tables.append((spline.c, float(source[-1])))
    return tables


@dataclasses.dataclass(frozen=True)
class Lifetime:
    """A law for positive data whose logarithm follows a location-scale family.

    Args:
        name: for printouts.
        of_logs: that family.

    >>> frechet = ipjax.families.Lifetime("Fréchet", ipjax.families.Gumbel())
    >>> ipjax.problems.location_scale_pair("Weibull", frechet).describe().alternative
    'the data are Fréchet'
    """

    name: str
    of_logs: Family

    def __str__(self) -> str:
        return self.name


_NAMED: dict[str, Family | Lifetime] = {
    str(family).lower(): family
    for family in (
        *(Normal(), Laplace(), Cauchy(), Logistic(), Gumbel(), LogExponential()),
        *(Lifetime("Weibull", LogExponential()), Lifetime("log-normal", Normal())),
        Lifetime("log-logistic", Logistic()),
    )
}


def spelling_of(name: object) -> str:
    """A family's name as it is matched."""
    return "".join(letter for letter in str(name).lower() if letter not in " _-()")


def as_family(family: "str | Family | Lifetime", others: Iterable[str] = ()) -> Family | Lifetime:
    """A family, or its name in any case; "t4" is Student's t with 4 degrees of freedom.

    `others` are the names that the caller knows besides, for the message.
    """
    if isinstance(family, Exponential):
        raise ValueError("the exponential family has no negative values; on the logs of the data, use LogExponential")
    if isinstance(family, Family | Lifetime):
        # Families that compare equal share compiled code, and only a dataclass's fields are compared.
        hidden = vars(family).keys() - {*(one.name for one in dataclasses.fields(family)), *dir(type(family))}
        if hidden:
            raise ValueError(f"a family with settings ({', '.join(sorted(hidden))}) must be a frozen dataclass")
        return family
    typed = spelling_of(family)
    for name, named in _NAMED.items():
        if typed == spelling_of(name):
            return named
    degrees = typed.removeprefix("student").removeprefix("t")
    if degrees != typed and degrees.replace(".", "", 1).isdecimal():
        return StudentT(float(degrees))
    names = ", ".join(dict.fromkeys(name.lower() for name in (*_NAMED, *others)))
    raise ValueError(f"unknown family {family!r}; choose from {names}, or t4 for Student's t with 4 df")
