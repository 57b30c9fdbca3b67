"""How the Bayes factor depends on the box."""

from ipjax.sensitivity.curves import Crossing, Extremes, Plateau, crossings, extremes, plateau
from ipjax.sensitivity.derivatives import CenterDerivative, Derivative, center_derivative, derivative
from ipjax.sensitivity.reports import Report, report

__all__ = [
    "CenterDerivative",
    "Crossing",
    "Derivative",
    "Extremes",
    "Plateau",
    "Report",
    "center_derivative",
    "crossings",
    "derivative",
    "extremes",
    "plateau",
    "report",
]
