"""Absorbed effects: their normal equations, what the data identifies, and the fit within."""
