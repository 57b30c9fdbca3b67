"""Families for lifetimes and for counts, which share a scale or a mean and differ in shape. In NumPy and SciPy."""
