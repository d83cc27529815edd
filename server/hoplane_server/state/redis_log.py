"""The log as a Redis Stream, which replicas share."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis

from hoplane_engine.errors import StateError
from hoplane_server.state.log import (
    NO_UPDATES,
    RECEIPT_SECONDS,
    Entry,
    LogUnavailableError,
    Page,
    Sizes,
    parts,
)
from hoplane_server.state.redis_connection import connect, failures

_HEADER = ("identity", "head", "mark", "snapshot_version")
_STAGING_SECONDS = 3_600
_DURABLE = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}

# The flags make Redis refuse a script whole when it is out of memory, or may not write.
_APPEND = f"""#!lua
local log, entries, receipts, expiries = unpack(KEYS)
local identity, is_first, previous, version, mark, content, weight, key, receipt = unpack(ARGV)
local stored = redis.call('HMGET', log, 'identity', 'head')
if stored[1] then
    if stored[1] ~= identity or stored[2] ~= previous then return false end
elseif is_first == '0' then
    return false
end
redis.call('XADD', entries, version .. '-0', 'content', content)
redis.call('HSET', log, 'identity', identity, 'head', version, 'mark', mark)
local now = redis.call('TIME')[1]
for _, old in ipairs(redis.call('ZRANGE', expiries, 0, now, 'BYSCORE', 'LIMIT', 0, 100)) do
    redis.call('HDEL', receipts, old)
    redis.call('ZREM', expiries, old)
end
if key ~= '' then
    redis.call('HSET', receipts, key, receipt)
    redis.call('ZADD', expiries, now + {RECEIPT_SECONDS}, key)
end
local tail_weight = redis.call('HINCRBY', log, 'tail_weight', weight)
return {{redis.call('HINCRBY', log, 'snapshot_bytes', 0), tail_weight}}
"""
_COMPACT = """#!lua flags=allow-oom
local log, entries, snapshot, staged = unpack(KEYS)
local identity, version, next_version, size, count = unpack(ARGV)
local stored = redis.call('HMGET', log, 'identity', 'snapshot_version')
local is_whole = redis.call('LLEN', staged) == tonumber(count)
if is_whole and stored[1] == identity and tonumber(stored[2] or 0) < tonumber(version) then
    redis.call('RENAME', staged, snapshot)
    redis.call('PERSIST', snapshot)
    redis.call('XTRIM', entries, 'MINID', next_version)
    redis.call('HSET', log, 'snapshot_version', version, 'snapshot_bytes', size, 'tail_weight', 0)
else
    redis.call('DEL', staged)
end
"""


class RedisLog:
    def __init__(self, url: str, model: str, assume_durable: bool) -> None:
        self._redis = connect(url)
        names = ("log", "entries", "snapshot", "receipts", "expiries")
        self._log, self._entries, self._snapshot, self._receipts, self._expiries = (
            f"hoplane:{{{model}}}:{name}" for name in names
        )
        self.place = f"the Redis keys hoplane:{{{model}}}:*"
        self._append, self._compact = map(self._redis.register_script, (_APPEND, _COMPACT))
        self._assume_durable, self._is_checked = assume_durable, False

    def read(self, after: int) -> Page:
        with self._failures():
            if not self._is_checked:
                self._check_settings()
            glance = _header(self._redis.hmget(self._log, _HEADER))
            if glance.head <= after:
                return glance
            is_far_behind = after < glance.snapshot_version
            whole = (
                self._redis.pipeline().hmget(self._log, _HEADER).xrange(self._entries, after + 1)
            )
            if is_far_behind:
                whole.lrange(self._snapshot, 0, -1)
            header, entries, *snapshot = whole.execute()
        if is_far_behind != (after < (page := _header(header)).snapshot_version):
            return self.read(after)  # a snapshot came between the two reads
        contents = [values[b"content"] for _, values in entries]
        return page._replace(snapshot=b"".join(snapshot[0]) if snapshot else None, entries=contents)

    def receipt(self, key: str) -> bytes | None:
        with self._failures():
            return self._redis.hget(self._receipts, key)  # type: ignore[no-any-return]

    def append(self, identity: bytes, entry: Entry, is_first: bool) -> Sizes | None:
        keys = [self._log, self._entries, self._receipts, self._expiries]
        with self._failures():
            sizes = self._append(keys, [identity, int(is_first), entry.version - 1, *entry])
        return Sizes(*sizes) if sizes else None

    def compact(self, identity: bytes, version: int, snapshot: bytes) -> None:
        staged, pieces = f"{self._snapshot}:{uuid.uuid4().hex}", parts(snapshot)
        with self._failures():
            for piece in pieces:
                self._redis.pipeline().rpush(staged, piece).expire(
                    staged, _STAGING_SECONDS
                ).execute()
            keys = [self._log, self._entries, self._snapshot, staged]
            self._compact(keys, [identity, version, version + 1, len(snapshot), len(pieces)])

    def _check_settings(self) -> None:
        try:
            found = self._redis.config_get(*_DURABLE, "maxmemory-policy")
        except redis.ResponseError:
            found = {}
        wrong = {name: value for name, value in _DURABLE.items() if found.get(name, value) != value}
        if found.get("maxmemory-policy", "").startswith("allkeys-"):
            wrong["maxmemory-policy"] = "noeviction"
        if wrong:
            settings = " ".join(f"{name} {value}" for name, value in wrong.items())
            raise StateError(
                "Redis could lose updates that it has acknowledged. "
                f"Run `CONFIG SET {settings}`, then `CONFIG REWRITE`"
            )
        if len(found) <= len(_DURABLE) and not self._assume_durable:
            raise StateError(
                "Redis does not show its settings. Make sure that it is version 7 or newer, syncs "
                "every write to disk and evicts no key, then pass --redis-assume-durable"
            )
        self._is_checked = True

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            with failures():
                yield
        except LogUnavailableError:
            self._is_checked = False  # it may come back with other settings
            raise


def _header(values: list[Any]) -> Page:
    identity, head, mark, snapshot_version = values
    if identity is None:
        return NO_UPDATES
    return Page(identity, int(head), mark.decode(), int(snapshot_version or 0), None, [])
