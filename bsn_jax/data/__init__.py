"""Annotations, features, curves and results, as files and in memory."""
