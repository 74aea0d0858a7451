"""Books every GPU-second of a node to a job and its user, or to nobody."""

__version__ = "0.1.0"
