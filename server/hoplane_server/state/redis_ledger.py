"""The ledger in Redis. A stream's entries are numbered by its total of rows."""

from collections.abc import Mapping, Sequence
from itertools import chain

from hoplane_server.state.ledger import FORMAT, IDLE_STREAM_SECONDS, Stretch
from hoplane_server.state.log import RECEIPT_SECONDS
from hoplane_server.state.redis_connection import connect, failures

_ADD = f"""#!lua
local stream, keys = unpack(KEYS)
local part, rows, keep, key = unpack(ARGV)
if key ~= '' and redis.call('ZSCORE', keys, key) then return end
local last = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
local total = (last and tonumber(string.match(last[1], '%d+')) or 0) + rows
local oldest = string.format('%d', math.max(total - keep + 1, 0))
redis.call('XADD', stream, 'MINID', oldest, string.format('%d-0', total), 'content', part)
if key ~= '' then redis.call('ZADD', keys, total, key) end
redis.call('ZREMRANGEBYSCORE', keys, 0, total - keep)
redis.call('EXPIRE', stream, {IDLE_STREAM_SECONDS})
redis.call('EXPIRE', keys, {IDLE_STREAM_SECONDS})
"""
_LABEL = f"""#!lua
local first = KEYS[2] and redis.call('SET', KEYS[2], ARGV[1], 'NX', 'GET', 'EX', {RECEIPT_SECONDS})
if first then return first end
for index = 2, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[index], ARGV[index + 1]) end
return ARGV[1]
"""
_READ = """#!lua flags=no-writes
local entries = redis.call('XRANGE', KEYS[1], ARGV[1], '+')
local last = entries[#entries] or redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
local found = {last and string.match(last[1], '%d+') or '0'}
for index, entry in ipairs(entries) do found[index + 1] = entry[2][2] end
return found
"""


class RedisLedger:
    def __init__(self, url: str, model: str) -> None:
        self._redis, self._prefix = connect(url), f"hoplane:{{{model}}}:evidence:{FORMAT}:"
        self._add, self._read, self._label = map(self._redis.register_script, (_ADD, _READ, _LABEL))

    def add(self, stream: str, part: bytes, rows: int, keep: int, key: str = "") -> None:
        name = self._prefix + stream
        with failures():
            self._add([name, f"{name}:keys"], [part, rows, keep, key])

    def read(self, stream: str, after: int) -> Stretch:
        with failures():
            total, *parts = self._read([self._prefix + stream], [after + 1])
        return Stretch(int(total), parts)

    def put_labels(self, labels: Mapping[str, bytes], key: str, digest: str) -> str:
        names = [self._prefix + "labels", *([f"{self._prefix}receipt:{key}"] if key else [])]
        with failures():
            return str(self._label(names, [digest, *chain.from_iterable(labels.items())]).decode())

    def drop_labels(self, nodes: Sequence[str]) -> None:
        with failures():
            self._redis.hdel(self._prefix + "labels", *nodes)

    def labels(self) -> dict[str, bytes]:
        with failures():
            pairs = self._redis.hscan_iter(self._prefix + "labels", count=10_000)
            return {node.decode(): label for node, label in pairs}
