"""Everything that is particular to Flappy Bird."""
