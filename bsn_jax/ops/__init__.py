"""Overlap, interpolation and suppression: pure functions of fixed shapes."""
