"""Finding, decoding and writing videos and images."""
