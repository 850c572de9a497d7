"""Finds the boxes in one image that may hold an object, and ranks them."""
