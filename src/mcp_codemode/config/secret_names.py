"""Whether the name of a variable, header, flag or parameter says that its value is a secret. Its words decide."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_WHOLE_WORDS = frozenset({"pass", "pat", "pw", "pwd", "creds", "bearer", "jwt", "authorization"})
# These also end words that are written as one: PGPASSWORD, APIKEY.
_ENDING = re.compile(
    r".*(?:key|token|secret|password|passwd|passphrase|credential|cookie)(?:s|pair|phrase|string|value)?"
    r"|(?:db|ssh|smtp|.*store)pass"
)
_ORDINARY_WORD = re.compile(r"(?:mon|don|tur|turn|hoc|joc|whis|hot|pub)keys?")
# A name that ends in one of these tells where a secret is, or how it is used.
_ABOUT_A_SECRET = frozenset(
    """id ids name names username realm region arn alias label url uri endpoint hostname domain address port path file
    filename dir directory folder location type kind mode method scheme format algorithm encoding prefix scope scopes
    audience issuer subject version ttl expiry expires expiration timeout lifetime limit length size count enabled
    command profile source""".split()  # noqa: SIM905
)
# These may do the same, or say which secret it is: TOKEN_USER is a user's name, or a user's token.
_QUALIFIERS = frozenset(
    "user email account owner tenant project host server store vault backend provider header field var".split()  # noqa: SIM905
)
_MENTION = re.compile("key|token|secret|pass|cookie|auth|credential", re.IGNORECASE)
# Keys that identify a thing, or are published.
_PLAIN_KEYS = frozenset(
    """project space issue board team repo component sort partition row range foreign unique cache object idempotency
    group order public publishable pub""".split()  # noqa: SIM905
)
_SECRET_KEY = re.compile(r"(?:api|access|secret|private|license|subscription|auth|app|master)keys?$")


def is_secret_name(name: str) -> bool:
    words = _words(name)
    if not words or name == "PWD":
        return False
    if words[-2:] == ["secret", "id"] and {"vault", "role", "approle"} & set(words):
        return True  # Vault's password for a role.
    if words[-1] in _ABOUT_A_SECRET or words[-1] in _QUALIFIERS or words[:2] == ["pass", "through"]:
        return False
    return words[-1] == "auth" or any(map(_is_secret_word, words, ["", *words]))


def may_be_secret_name(name: str) -> bool:
    """Whether the words leave it open, so that the value decides."""
    words = _words(name)
    if not _MENTION.search(name) or words[-1] in _ABOUT_A_SECRET:
        return False
    return not any(map(_is_plain_key, words, ["", *words]))


def is_secret_option(name: str) -> bool:
    """In a flag or a query, "key" is too often a sort key or a file, unless it says what kind of key."""
    words = _words(name)
    if not is_secret_name(name) or not _is_secret_word(words[-1], ""):
        return False
    return not words[-1].endswith(("key", "keys")) or bool(_SECRET_KEY.search("".join(words)))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_plain_key(word: str, previous: str) -> bool:
    return word.endswith(("key", "keys")) and (word.rpartition("key")[0] or previous) in _PLAIN_KEYS


def _is_secret_word(word: str, previous: str) -> bool:
    if _is_plain_key(word, previous):
        return False
    return word in _WHOLE_WORDS or (bool(_ENDING.fullmatch(word)) and not _ORDINARY_WORD.fullmatch(word))
