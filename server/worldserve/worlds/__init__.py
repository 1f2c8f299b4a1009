"""The bundled checkpoints, and the games that they show."""
