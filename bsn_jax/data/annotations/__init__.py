"""Annotations in memory, and one module for each family of files."""
