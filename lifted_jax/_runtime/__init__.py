"""Packing and padding, compiling, devices, and the measured cost of work."""
