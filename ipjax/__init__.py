"""Objective Bayesian model comparison with integral priors."""

from ipjax import comparators, families, problems, sensitivity
from ipjax.constraints import Box, SpreadBox, Unconstrained
from ipjax.data import Summary
from ipjax.design import DesignAnalysis, design_analysis
from ipjax.everyday.named import anova, cauchy_test, compare_families, exponential_test, ttest, variance_test
from ipjax.everyday.result import Comparison
from ipjax.inference import bayes_factor
from ipjax.posteriors import Posterior, posterior
from ipjax.priors import IntegralPriors, integral_priors, load_priors
from ipjax.quality import OutsideBoxWarning, UnreliableWarning
from ipjax.results import Result

__all__ = [
    "Box",
    "Comparison",
    "DesignAnalysis",
    "IntegralPriors",
    "OutsideBoxWarning",
    "Posterior",
    "Result",
    "SpreadBox",
    "Summary",
    "Unconstrained",
    "UnreliableWarning",
    "anova",
    "bayes_factor",
    "cauchy_test",
    "comparators",
    "compare_families",
    "design_analysis",
    "exponential_test",
    "families",
    "integral_priors",
    "load_priors",
    "posterior",
    "problems",
    "sensitivity",
    "ttest",
    "variance_test",
]
