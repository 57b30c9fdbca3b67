"""Normal linear models, reduced to the columns that they do not share and solved in a ball."""
