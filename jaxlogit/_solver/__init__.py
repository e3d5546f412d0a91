"""The solver. It sees the data only through sweeps, and never raises on their values."""
