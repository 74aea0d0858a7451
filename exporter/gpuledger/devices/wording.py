"""What to call a part of a card. The label `mig` has a number for a MIG instance, and `p3` for AMD's partition 3."""

PARTITION_PREFIX = "p"


def partition_id(number: int) -> str:
    return f"{PARTITION_PREFIX}{number}"


def kind_of_part(mig: str) -> str:
    return "partition" if mig.startswith(PARTITION_PREFIX) else "MIG instance"


def with_part(card: str, mig: str) -> str:
    """As in "GPU 0", "GPU 0 MIG 3" or "GPU 0 partition p3"."""
    return f"{card} {kind_of_part(mig).split()[0]} {mig}" if mig else card
