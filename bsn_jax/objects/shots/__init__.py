"""Cuts a video into shots, and chooses their key frames."""
