"""What a gateway stores about its team, in the state folder or in the Redis that replicas share.

    base.py          the `TeamStore` protocol: small values, by space and key
    sqlite.py        the default store
    redis.py         the store that replicas share
    people.py        who has used the gateway, and who has been removed
    credentials.py   each caller's secrets and logins, encrypted

The console's sessions and the team's questions are kept in the same store, by the modules that use them.
"""

from mcp_codemode.common import files
from mcp_codemode.config.models import Settings
from mcp_codemode.store.team.base import TeamStore
from mcp_codemode.store.team.sqlite import SqliteTeamStore


def open_team_store(settings: Settings) -> TeamStore:
    """Return the configured store. It opens no file or connection until it is first used."""
    if not settings.store:
        return SqliteTeamStore(files.state_dir() / "team.sqlite3")
    from mcp_codemode.store.team.redis import RedisTeamStore

    return RedisTeamStore(settings.store)
