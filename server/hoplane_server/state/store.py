"""Where the logs are kept."""

from pathlib import Path

from hoplane_engine.plan import Record
from hoplane_server.state.log import Log
from hoplane_server.state.sqlite_log import SqliteLog


class Store(Record):
    folder: Path
    redis_url: str | None = None
    redis_assume_durable: bool = False

    def log(self, model: str) -> Log:
        if not self.redis_url:
            return SqliteLog(self.folder.expanduser().resolve(), model)
        from hoplane_server.state.redis_log import RedisLog  # a tenth of a second to import

        return RedisLog(self.redis_url, model, self.redis_assume_durable)
