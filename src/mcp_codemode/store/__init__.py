"""The record store, which keeps what each run did so that it can be listed, recalled and replayed.

A run's *record* holds its script, its output, and each call with its result. Its *summary* holds the few fields that a
list of runs shows. The store also keeps *notes*: small values that belong to no run, such as learned result shapes.

Records may be pruned or lost. What keeps a write from being sent twice is the ledger, which is stored separately.

    records.py        the stored format of summaries and records
    base.py           the `RecordStore` protocol, and when a store prunes
    sqlite.py         the default store, a file in the state folder
    redis.py          the store that replicas share
    database.py       a SQLite file that several gateways share; the ledger and approvals use it too
    wal.py            SQLite's write-ahead log
    redis_client.py   connections to Redis; the ledger uses them too
    redis_replicas.py the wait for Redis's replicas, for the ledger and the team
    redis_url.py      the Redis URL and its options
    redis_setup.py    which Redis servers are supported, and what `doctor` checks
"""

from importlib.util import find_spec

from mcp_codemode.common import files
from mcp_codemode.common.errors import ConfigError
from mcp_codemode.config.models import Settings
from mcp_codemode.store.base import RecordStore
from mcp_codemode.store.sqlite import SqliteStore


def open_store(settings: Settings) -> RecordStore:
    """Return the configured record store. It opens no file or connection until it is first used."""
    if not settings.records.days:
        return SqliteStore(None, settings.records)
    if not settings.store:
        return SqliteStore(files.state_dir() / "runs.sqlite3", settings.records)
    if not find_spec("redis"):
        raise ConfigError("codemode.store needs the `redis` extra. Install mcp-codemode again with it.")
    from mcp_codemode.store.redis import RedisStore

    return RedisStore(settings.store, settings.records)
