"""Screen recordings with key logs."""
