"""Plots of results. Each draws on the matplotlib axes given, or on a new figure, and returns the axes."""

from ipjax.plots.effects import prior_posterior
from ipjax.plots.evidence import design, robustness, sensitivity, sequential
from ipjax.plots.selection import best_models, inclusion

__all__ = ["best_models", "design", "inclusion", "prior_posterior", "robustness", "sensitivity", "sequential"]
