"""Text from users and drivers, made fit for a label."""

MAX_LABEL_LENGTH = 96


def label(text: str) -> str:
    """Cut to length, with `?` for control characters and undecodable bytes."""
    return "".join(c if c.isprintable() else "?" for c in text[:MAX_LABEL_LENGTH])
