"""Penalties: what is added to the likelihood, or holds its parameters back. A file for each."""
