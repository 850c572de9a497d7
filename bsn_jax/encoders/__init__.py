"""From videos to features: the encoder, its streams and backbones, and extraction."""
