"""The streams that an encoder joins, one in each file. `stream.py` has their interface."""
