"""From a data set to a `Model`: settings, each recipe's stages, calibration and scores."""
