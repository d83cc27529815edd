"""API keys. Only their hashes are kept, and no message ever quotes one."""

import hashlib
import math
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, cast, get_args

from hoplane_engine.errors import HoplaneError

KEYS_VARIABLE = "HOPLANE_API_KEYS"

Scope: TypeAlias = Literal["read", "write", "admin"]

_KEY = re.compile(r"[A-Za-z0-9._~+/=-]{16,512}")
_RATE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")
_LARGEST_FILE = 1 << 20
_FORM = "write KEY SCOPES RATE, as in `KEY read,write 100`"


class KeysError(HoplaneError):
    """The keys cannot be read."""


class Key(NamedTuple):
    digest: str
    scopes: frozenset[Scope]
    rate: float | None
    """Requests a second, for all the workers of a replica."""


def digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def load_keys(file: Path | None) -> list[Key]:
    keys = parse_keys(os.environ.get(KEYS_VARIABLE, ""), KEYS_VARIABLE)
    if file:
        with file.expanduser().open("rb") as stream:
            content = stream.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise KeysError(f"{file} is over the limit of {_LARGEST_FILE:,} bytes")
        if b"\0" in content:
            raise KeysError(f"{file} is not UTF-8 text")
        if not (listed := parse_keys(content.decode("utf-8-sig", "replace"), str(file))):
            raise KeysError(f"{file} holds no key")
        keys += listed
    if len({key.digest for key in keys}) < len(set(keys)):
        raise KeysError("a key is listed twice, with different scopes or rates")
    return list(dict.fromkeys(keys))


def parse_keys(text: str, source: str) -> list[Key]:
    """Entries are on lines of their own, or between semicolons. `#` starts a comment."""
    return [
        _parse_entry(words, f"{source}, line {number}")
        for number, line in enumerate(text.splitlines(), start=1)
        for entry in line.partition("#")[0].split(";")
        if (words := entry.replace(",", " ").split())
    ]


def _parse_entry(words: list[str], place: str) -> Key:
    secret, *scopes = words
    if not _KEY.fullmatch(secret):
        raise KeysError(f"{place}: a key is 16 to 512 letters, digits and ._~+/=-, without quotes")
    rate = float(scopes.pop()) if scopes and _RATE.fullmatch(scopes[-1]) else math.inf
    named = {scope.lower() for scope in scopes} or {"read"}
    if not named <= set(get_args(Scope)) or not rate:
        raise KeysError(
            f"{place}: scopes are read, write and admin, and a rate is above 0; {_FORM}"
        )
    granted = cast(frozenset[Scope], frozenset(get_args(Scope) if "admin" in named else named))
    return Key(digest(secret.encode()), granted, None if rate == math.inf else rate)
