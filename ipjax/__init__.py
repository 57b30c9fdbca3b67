"""Objective Bayesian model comparison with integral priors."""

from ipjax import problems
from ipjax.constraints import Box, SpreadBox, Unconstrained
from ipjax.data import Summary
from ipjax.inference import bayes_factor
