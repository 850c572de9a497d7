"""Follows boxes from one key frame to the next."""
