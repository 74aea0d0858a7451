"""Files below the sysfs root. Any of them may refuse a read, be cut short or vanish."""

import os
from contextlib import suppress

KFD = "class/kfd/kfd"
PCI = "bus/pci/devices"
_LARGEST_FILE, _LARGEST_NUMBER = 8192, 1 << 64


class Sysfs:
    def __init__(self, root: str) -> None:
        self.root = root

    def read(self, path: str) -> bytes:
        """In one call, which gives one snapshot. Raises OSError."""
        descriptor = os.open(f"{self.root}/{path}", os.O_RDONLY)
        try:
            return os.read(descriptor, _LARGEST_FILE)
        finally:
            os.close(descriptor)

    def list(self, path: str) -> list[str] | None:
        try:
            return os.listdir(f"{self.root}/{path}")
        except OSError:
            return None

    def text(self, path: str) -> str:
        """Empty if it cannot be read."""
        try:
            return self.read(path).decode(errors="replace").strip()
        except OSError:
            return ""

    def number(self, path: str) -> int | None:
        with suppress(OSError, ValueError):
            number = int(self.read(path))
            return number if abs(number) < _LARGEST_NUMBER else None
        return None
