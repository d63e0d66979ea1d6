"""Tells loopback addresses from others, since plain HTTP is safe only on loopback."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_secure_url(url: str) -> bool:
    """Whether a URL is https, or http on loopback."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # This raises for an invalid one.
    except ValueError:
        return False
    if not parts.hostname or not url.isprintable() or " " in url:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
