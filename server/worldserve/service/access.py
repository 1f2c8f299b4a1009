"""Who may connect, and over what. The service and the gateway both ask here."""

import hashlib
import ipaddress
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from worldserve.errors import AccessError, WorldserveError, explain

_TOKEN = re.compile(r"[!-~]{16,256}")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class Access:
    """Holds digests only, so no token can reach a log, and looking one up leaks no timing."""

    digests: frozenset[str] = field(default=frozenset(), repr=False)

    @classmethod
    def configure(cls, host: str, token: str | None, file: Path | None, open_access: bool) -> Self:
        tokens = [token.strip()] if token else []
        if file:
            try:
                lines = [line.strip() for line in file.read_text("utf-8-sig").splitlines()]
            except (OSError, ValueError) as error:
                raise WorldserveError(f"cannot read tokens from {file}: {explain(error)}") from None
            listed = [line for line in lines if line and not line.startswith("#")]
            if not listed:
                raise WorldserveError(f"{file} holds no token")
            tokens += listed
        if not all(map(_TOKEN.fullmatch, tokens)):
            raise WorldserveError("a token must be 16 to 256 ASCII characters, with no spaces")
        if not (tokens or open_access or is_loopback(host)):
            raise WorldserveError(
                f"{host} can be reached from other machines: set WORLDSERVE_TOKEN or "
                "--token-file, or let anyone in with --open-access"
            )
        return cls(frozenset(map(_digest, tokens)))

    def identify(self, authorization: str) -> str:
        """Who an `Authorization` value stands for. Without tokens, everyone is the same owner."""
        if not self.digests:
            return ""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise AccessError("this server needs a token")
        if (digest := _digest(token)) not in self.digests:
            raise AccessError("the token is wrong")
        return digest


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path

    @classmethod
    def configure(cls, certificate: Path | None, key: Path | None) -> Self | None:
        if not (certificate or key):
            return None
        if not (certificate and key):
            raise WorldserveError("--tls-cert and --tls-key go together")
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise WorldserveError(
                f"cannot use {certificate} with {key}: {explain(error)}"
            ) from None
        return cls(certificate, key)
