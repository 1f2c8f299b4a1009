"""Sessions, their scheduler, and the one thread that drives the device."""
