"""The components of the training loop: recipes, the step, the run directory and its files."""
