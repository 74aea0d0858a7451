"""Looks at a node as the daemon would, and says what is wrong or records it."""
