"""Starts a program on a free GPU."""
