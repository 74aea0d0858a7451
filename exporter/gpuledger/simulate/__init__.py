"""A simulated node, fed through the real ledger and outputs."""
