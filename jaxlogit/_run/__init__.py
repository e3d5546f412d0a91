"""Drivers: each runs the solver on one kind of array, and in one place."""
