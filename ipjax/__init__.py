"""Objective Bayesian model comparison with integral priors."""

from ipjax import chain, comparators, families, plots, problems, sensitivity
from ipjax.checking import ModelError, check_model
from ipjax.constraints import Ball, Box, Region, SpreadBox, Unconstrained
from ipjax.core.constraint import Constraint
from ipjax.core.model import Model
from ipjax.core.problem import Problem
from ipjax.data import Summary
from ipjax.design import DesignAnalysis, design_analysis
from ipjax.everyday.binomial import glm
from ipjax.everyday.correlations import correlation
from ipjax.everyday.family_comparison import FamilyTable, compare_families
from ipjax.everyday.named import (
    anova,
    cauchy_test,
    equal_variance_test,
    exponential_test,
    ttest,
    variance_test,
)
from ipjax.everyday.proportions import proportion_test
from ipjax.everyday.regression import lm
from ipjax.everyday.result import Comparison
from ipjax.inference import bayes_factor
from ipjax.models.censoring import Censored
from ipjax.models.own.densities import model_from_density
from ipjax.models.own.functions import model_from_functions
from ipjax.models.own.standard import distribution, model_from_family
from ipjax.models.training_sets import full_rank_rows
from ipjax.posteriors import Posterior, posterior
from ipjax.priors import IntegralPriors, integral_priors, load_priors
from ipjax.quality import OutsideBoxWarning, UnreliableWarning
from ipjax.results import Result
from ipjax.selection import Selection, select

__all__ = [
    "Ball",
    "Box",
    "Censored",
    "Comparison",
    "Constraint",
    "DesignAnalysis",
    "FamilyTable",
    "IntegralPriors",
    "Model",
    "ModelError",
    "OutsideBoxWarning",
    "Posterior",
    "Problem",
    "Region",
    "Result",
    "Selection",
    "SpreadBox",
    "Summary",
    "Unconstrained",
    "UnreliableWarning",
    "anova",
    "bayes_factor",
    "cauchy_test",
    "chain",
    "check_model",
    "comparators",
    "compare_families",
    "correlation",
    "design_analysis",
    "distribution",
    "equal_variance_test",
    "exponential_test",
    "families",
    "full_rank_rows",
    "glm",
    "integral_priors",
    "lm",
    "load_priors",
    "model_from_density",
    "model_from_family",
    "model_from_functions",
    "plots",
    "posterior",
    "problems",
    "proportion_test",
    "select",
    "sensitivity",
    "ttest",
    "variance_test",
]


def __getattr__(name: str) -> str:
    """`__version__` is looked up on request, because reading the package's metadata would slow every import."""
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import metadata

    return metadata.version(__name__)
