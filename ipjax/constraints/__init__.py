"""The built-in sets of training samples."""

from ipjax.constraints.ball import Ball
from ipjax.constraints.box import Box
from ipjax.constraints.region import Region
from ipjax.constraints.spread_box import SpreadBox
from ipjax.constraints.unconstrained import Unconstrained

__all__ = ["Ball", "Box", "Region", "SpreadBox", "Unconstrained"]
