"""The files of the object detector: annotated images, COCO output and drawn videos."""
