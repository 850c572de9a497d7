"""The image networks that the encoder and the object detector are built on."""
