"""Other libraries' distribution objects, read by their methods' names, so that no such library is imported."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax

from ipjax.numerics.fingerprints import Fingerprinted, scalar_function
from ipjax.numerics.tracing import Array, is_traced

_METHODS = {
    "log_density": ("log_prob", "logpdf", "logpmf", "log_density"),
    "cdf": ("cdf",),
    "quantile": ("icdf", "ppf", "quantile"),
}


def is_distribution(given: Any) -> bool:
    """It refuses SciPy's."""
    if type(given).__module__.startswith("scipy."):
        raise TypeError(
            "JAX cannot trace scipy.stats distributions; use the functions in jax.scipy.stats, a NumPyro "
            'distribution, or a name such as "t4"'
        )
    return any(hasattr(given, name) for name in _METHODS["log_density"])


def method(law: Callable[..., Any], role: str, *examples: Any) -> Fingerprinted:
    """As a function of a value, and of the arguments that `law` turns into a distribution."""

    def function(x: Array, *parameters: Any) -> Array:
        found = law(*parameters)
        names = [name for name in _METHODS[role] if hasattr(found, name)] or _METHODS[role]
        return getattr(found, names[0])(x)

    return scalar_function(function, f"the distribution's {role}", *examples)


def optional_method(law: Callable[..., Any], role: str, *examples: Any) -> Fingerprinted | None:
    with contextlib.suppress(ValueError):
        return method(law, role, *examples)
    return None


def support_of(law: Callable[..., Any], *parameters: Any) -> tuple[list[Any], bool]:
    """Its bounds, with None for one that is absent or depends on the parameters, and whether it is discrete."""
    bounds: list[Any] = []
    discrete = []

    def read(*parameters: Any) -> None:
        found = law(*parameters)
        if not is_distribution(found):
            raise TypeError(f"a function of the parameters alone must return a distribution, not {found!r}")
        support = getattr(found, "support", None)
        is_binary = type(support).__name__ == "_Boolean"
        ends = (0, 1) if is_binary else (getattr(support, name, None) for name in ("lower_bound", "upper_bound"))
        bounds.extend(None if is_traced(end) else end for end in ends)
        discrete.append(getattr(support, "is_discrete", hasattr(found, "logpmf")))

    jax.eval_shape(read, *parameters)
    return bounds, bool(discrete[0])
