"""`train`: any optax optimiser on the model, and a verdict on where it ended."""
