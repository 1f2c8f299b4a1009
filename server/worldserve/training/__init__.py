"""Recording games, training worlds on them, and checking how they play."""
