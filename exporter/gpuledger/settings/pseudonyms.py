"""Stable names that only the holder of a key can tie to users."""

import hmac

from gpuledger.common.errors import Problem

MIN_KEY_BYTES, MAX_KEY_BYTES = 16, 4096


class Pseudonyms:
    def __init__(self, key_file: str, masks_accounts_and_pods: bool = False) -> None:
        self.masks_accounts_and_pods = masks_accounts_and_pods
        try:
            with open(key_file, "rb") as file:
                self._key = file.read(MAX_KEY_BYTES + 1).strip()
        except OSError as error:
            raise Problem(f"cannot read the pseudonym key {key_file}: {error.strerror}") from error
        if not MIN_KEY_BYTES <= len(self._key) <= MAX_KEY_BYTES:
            raise Problem(f"{key_file}: a key has {MIN_KEY_BYTES} to {MAX_KEY_BYTES} bytes; try `openssl rand -hex 32`")

    def of(self, user: str) -> str:
        return "user-" + hmac.digest(self._key, user.encode(), "sha256")[:6].hex()

    def of_kind(self, kind: str, name: str) -> str:
        """Nobody can tell from their pseudonyms that an account and a user have the same name."""
        return f"{kind}-" + hmac.digest(self._key, f"{kind}\0{name}".encode(), "sha256")[:6].hex()

    def of_both(self, user: str, account: str) -> tuple[str, str]:
        """For programs written against 0.1.0. It misses a colleague's login, which `NameMask` does not."""
        return self.of(user), self.of(user) if account == user else account
