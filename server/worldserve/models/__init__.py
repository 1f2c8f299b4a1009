"""The interface that the engine sees, and the model families behind it."""
