"""Who may connect, and over what. The service and the gateway both ask here."""

import asyncio
import ipaddress
import ssl
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from worldserve.errors import AccessError, WorldserveError, explain
from worldserve.service.tokens import Tokens, digest
from worldserve.service.visitors import Proxies

RELOAD_SECONDS = 0.5
ANONYMOUS = "anonymous"
REVOKED = "the token is no longer accepted"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Access:
    tokens: Tokens = field(default_factory=Tokens)
    proxies: Proxies = field(default_factory=Proxies)

    @classmethod
    def configure(
        cls,
        host: str,
        token: str | None,
        file: Path | None,
        open_access: bool,
        trusted_proxies: Iterable[str] = (),
    ) -> Self:
        access = cls(Tokens(token, file), Proxies(trusted_proxies))
        if not (access.needs_token or open_access or is_loopback(host)):
            raise WorldserveError(
                f"{host} can be reached from other machines: set WORLDSERVE_TOKEN or "
                "--token-file, or let anyone in with --open-access"
            )
        return access

    @property
    def needs_token(self) -> bool:
        """It never changes, as a file with no token is never taken."""
        return bool(self.tokens.labels)

    def accepts(self, owner: str) -> bool:
        return not owner or owner in self.tokens.labels

    def label(self, owner: str) -> str:
        return self.tokens.labels.get(owner, ANONYMOUS)

    async def follow_file(self, changed: Callable[[], None]) -> None:
        """By polling, which also sees a file that is replaced, or mounted from elsewhere."""
        while True:
            await asyncio.sleep(RELOAD_SECONDS)
            if await asyncio.to_thread(self.tokens.reload):
                changed()

    def identify(self, authorization: str) -> str:
        """Who an `Authorization` value stands for. Without tokens, everyone is the same owner."""
        if not self.needs_token:
            return ""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise AccessError("this server needs a token")
        if not self.accepts(owner := digest(token)):
            raise AccessError("the token is wrong")
        return owner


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
