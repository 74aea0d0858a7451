"""The processes of the daemon and the cycle that drives them."""
