"""Runs a `Network` on recordings: compiled programs, windows, streams, writing and the export."""
