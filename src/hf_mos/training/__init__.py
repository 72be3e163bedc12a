"""Training: recipes, data, the Trainer subclass, and the run that joins them."""
