"""The built-in sets of training samples."""

from ipjax.constraints.box import Box
from ipjax.constraints.spread_box import SpreadBox
from ipjax.constraints.unconstrained import Unconstrained

__all__ = ["Box", "SpreadBox", "Unconstrained"]
