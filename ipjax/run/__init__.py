"""Running a batch: one pure function, and around it the host's loop, budgets, checkpoints and devices."""
