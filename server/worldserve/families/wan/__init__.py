"""Latent video worlds on the causal Wan2.1 transformer. "Frame" means latent frame here."""
