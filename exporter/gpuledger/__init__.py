"""Books every GPU-second of a node to a job and its user, or to nobody."""

from gpuledger import _compat

__version__ = "0.3.0"

_compat.install()
