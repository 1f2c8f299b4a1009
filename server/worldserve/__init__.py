"""An inference server for real-time world models."""
