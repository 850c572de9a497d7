"""Scores of results against annotations, in NumPy and float64."""
