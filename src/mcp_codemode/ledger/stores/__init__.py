"""Where lineages are stored.

base.py            the `LedgerStore` protocol, and the values that pass through it
sqlite.py          the default store, a file in the state folder
redis.py           the store that replicas share
redis_scripts.py   the Redis keys, and the Lua scripts that change them atomically
redis_marker.py    runs those scripts so that each knows which Redis process it is in
"""
