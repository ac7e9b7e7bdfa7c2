"""Estimates how long a command will take on this machine."""
