"""Finds objects in video: shots, boxes, tracks and classes."""

from bsn_jax.cli.objects import detect, evaluate, propose, shots, train

COMMANDS = {
    "shots": shots,
    "train": train,
    "propose": propose,
    "detect": detect,
    "evaluate": evaluate,
}
