"""Sign-in with the company's OpenID Connect issuer.

issuer.py   fetches and keeps the issuer's metadata and keys, and verifies a token's signature and standard claims
tokens.py   says who an access token is for, and holds what the gateway publishes for hosts
"""
