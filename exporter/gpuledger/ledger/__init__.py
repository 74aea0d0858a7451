"""The arithmetic of the books, and their store."""
