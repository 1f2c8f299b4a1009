"""The accepted tokens and their labels, which follow the token file as it changes."""

import hashlib
import logging
import re
from pathlib import Path

from worldserve.errors import WorldserveError, explain

_TOKEN = re.compile(r"[!-~]{16,256}")
# Shorter than any token, so that one which is put there in error is never shown.
_LABEL = re.compile(r"[\w.@-]{1,15}", re.ASCII)
UNLABELLED = "unlabelled"

log = logging.getLogger(__name__)


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    """Looks up digests, which leaks no timing. No error quotes a line, as it may hold a token."""

    def __init__(self, token: str | None = None, file: Path | None = None) -> None:
        self._file = file
        self._fixed = {digest(_checked(token.strip())): UNLABELLED} if token else {}
        self._in_force = self._seen = self._judged = self._read() if file else ""
        self.labels = self._parse(self._in_force) if file else self._fixed  # by digest

    def reload(self) -> bool:
        """Takes the file once two calls in a row have read the same. Returns whether it did."""
        if not self._file:
            return False
        text: str | WorldserveError
        try:
            text = self._read()
        except WorldserveError as error:
            text = error
        before, self._seen = self._seen, str(text)
        if self._seen != before or self._seen == self._judged:
            return False
        self._judged = self._seen
        try:
            if isinstance(text, WorldserveError):
                raise text
            self._check_whole(text)
            self.labels, self._in_force = self._parse(text), text
        except WorldserveError as error:
            log.error("the tokens stay as they were: %s", error)
            return False
        log.info("%d tokens are now accepted", len(self.labels))
        return True

    def _check_whole(self, text: str) -> None:
        """The first part of a token would pass for a token."""
        last = text.rpartition("\n")[2].strip()
        if last and any(word != last and word.startswith(last) for word in self._in_force.split()):
            raise WorldserveError(f"{self._file} ends in the middle of a token")

    def _read(self) -> str:
        assert self._file
        try:
            return self._file.read_text("utf-8-sig", "replace")  # a comment may be in any encoding
        except (OSError, ValueError) as error:
            raise WorldserveError(
                f"cannot read tokens from {self._file}: {explain(error)}"
            ) from None

    def _parse(self, text: str) -> dict[str, str]:
        lines = [line.split(maxsplit=1) for line in map(str.strip, text.splitlines())]
        listed = [words for words in lines if words and not words[0].startswith("#")]
        if not listed:
            raise WorldserveError(f"{self._file} holds no token")
        labels = self._fixed | {
            digest(_checked(token)): label[0] if label else UNLABELLED for token, *label in listed
        }
        if not all(map(_LABEL.fullmatch, labels.values())):
            raise WorldserveError("a token's label must be up to 15 letters, digits or any of ._@-")
        return labels


def _checked(token: str) -> str:
    if not _TOKEN.fullmatch(token):
        raise WorldserveError(
            "a token must be 16 to 256 ASCII characters, with no spaces, saved as UTF-8"
        )
    return token
