"""DIAMOND: diffusion in pixel space, for 26 Atari games and Counter-Strike."""
