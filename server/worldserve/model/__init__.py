"""What the author of a model sees: its description, the two interfaces, families and checks."""
