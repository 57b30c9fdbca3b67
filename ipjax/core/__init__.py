"""What every part shares: `Model`, `Constraint`, `Problem`, and the transition of the chain."""
