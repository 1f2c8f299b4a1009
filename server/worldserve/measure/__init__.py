"""Instruments: the benchmark and the load tester."""
