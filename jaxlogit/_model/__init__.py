"""The model's mathematics on clean arrays, for NumPy and JAX alike. Nothing here checks input."""
