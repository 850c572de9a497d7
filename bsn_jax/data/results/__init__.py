"""Proposals and detections: in memory, and their files."""
