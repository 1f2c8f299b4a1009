"""A frame-causal diffusion transformer on raw pixels."""
