"""Truncated draws, noise and stable special functions. Nothing here knows of models."""
