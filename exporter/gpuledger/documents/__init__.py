"""Results as pages and as mail."""
