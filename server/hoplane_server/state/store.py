"""Where the logs and the ledgers are kept."""

from pathlib import Path
from typing import Self

from hoplane_engine.plan import Record
from hoplane_server.config import Config
from hoplane_server.state.ledger import Ledger
from hoplane_server.state.log import Log
from hoplane_server.state.sqlite_ledger import SqliteLedger
from hoplane_server.state.sqlite_log import SqliteLog


class Store(Record):
    folder: Path
    redis_url: str | None = None
    redis_assume_durable: bool = False

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(
            folder=config.state_dir,
            redis_url=config.redis_url,
            redis_assume_durable=config.redis_assume_durable,
        )

    def log(self, model: str) -> Log:
        if not self.redis_url:
            return SqliteLog(self.folder.expanduser().resolve(), model)
        from hoplane_server.state.redis_log import RedisLog  # a tenth of a second to import

        return RedisLog(self.redis_url, model, self.redis_assume_durable)

    def ledger(self, model: str) -> Ledger:
        if not self.redis_url:
            return SqliteLedger(self.folder.expanduser().resolve(), model)
        from hoplane_server.state.redis_ledger import RedisLedger

        return RedisLedger(self.redis_url, model)
