"""Estimators of the Bayes factor from the chain, and their diagnostics."""
