"""The Ganglia output: what is sent, how it is packed, and where it goes."""
