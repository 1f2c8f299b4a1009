"""Training a pixel world on a recording."""
