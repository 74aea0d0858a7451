"""Closed months, and the adjustments that follow them."""
