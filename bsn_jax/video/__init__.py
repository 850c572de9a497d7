"""From video files to features: decoding, optical flow, the ResNet and the two streams."""
