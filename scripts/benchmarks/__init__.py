"""The sections of `scripts/benchmark.py`. Each is a function from an `Effort` to rows of the table."""
