"""Who may do what: by key or, where there are none, by where the request came from."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from hoplane_client.errors import Forbidden, RateLimited, Unauthorized
from hoplane_server.http.exchange import Exchange
from hoplane_server.keys import Key, Scope, digest
from hoplane_server.rate_limit import RateLimits


class Access:
    def __init__(self, keys: Sequence[Key], no_auth: bool, folder: Path) -> None:
        self.keys, self._no_auth = keys, no_auth
        # Timing could show at most a digest's start, which says nothing of its key.
        self._places = {key.digest: place for place, key in enumerate(keys)}
        self._limits = RateLimits(folder / "rates", len(keys) or 1)

    def check(self, exchange: Exchange, scope: Scope) -> None:
        if self.keys:
            self._check_key(exchange, scope)
            return
        # Any page in a browser can reach loopback, if need be under a name that its author owns.
        host, origin = exchange.headers.get(b"host", b"localhost"), exchange.headers.get(b"origin")
        is_guarded = scope != "read" or not self._no_auth
        if (
            origin is not None
            and is_guarded
            and not (origin == b"http://" + host and _is_own(host))
        ):
            raise Forbidden("a web page cannot use this server without an API key")
        if not (self._no_auth or _is_own(host)):
            raise Forbidden(
                "this server has no API keys, so it answers only as localhost or a loopback "
                "address. Behind a proxy, give it keys or pass --no-auth"
            )

    def _check_key(self, exchange: Exchange, scope: Scope) -> None:
        kind, _, secret = exchange.headers.get(b"authorization", b"").partition(b" ")
        if kind.lower() != b"bearer":
            raise Unauthorized("send an API key, as `Authorization: Bearer KEY`")
        if (place := self._places.get(digest(secret.strip()))) is None:
            raise Unauthorized("this API key is not known")
        key, exchange.key_number = self.keys[place], place + 1
        if key.rate and (wait := self._limits.spend(place, key.rate)):
            error = RateLimited(f"this key may send {key.rate:g} requests a second")
            error.retry_after = wait
            raise error
        if scope not in key.scopes:
            raise Forbidden(f"this key lacks the scope `{scope}`")


@lru_cache(maxsize=64)
def _is_own(host: bytes) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host.decode('ascii')}").hostname or ""
        return name.rstrip(".") == "localhost" or ipaddress.ip_address(name).is_loopback
    return False
