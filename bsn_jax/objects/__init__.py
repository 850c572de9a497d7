"""Objects in video: shots, key frames, boxes, tracks and classes."""
