"""Models that users define. They know only the units of the data, so they are never standardised."""
