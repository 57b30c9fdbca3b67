"""How the Bayes factor depends on the constraint set."""

from ipjax.sensitivity.curves import Crossing, Extremes, Plateau, crossings, extremes, plateau
from ipjax.sensitivity.derivatives import (
    CenterDerivative,
    Derivative,
    FloorDerivative,
    center_derivative,
    derivative,
    floor_derivative,
)
from ipjax.sensitivity.reports import Report, report

__all__ = [
    "CenterDerivative",
    "Crossing",
    "Derivative",
    "Extremes",
    "FloorDerivative",
    "Plateau",
    "Report",
    "center_derivative",
    "crossings",
    "derivative",
    "extremes",
    "floor_derivative",
    "plateau",
    "report",
]
