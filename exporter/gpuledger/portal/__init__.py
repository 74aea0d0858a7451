"""The hub's face on the network: who asks, and the routes."""
