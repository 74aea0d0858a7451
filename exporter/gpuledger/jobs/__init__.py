"""Who holds each GPU."""
