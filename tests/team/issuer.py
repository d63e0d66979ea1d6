"""A real OpenID provider on loopback, and the ways in which a person signs in to it."""

import base64
import hashlib
import json
import secrets
import subprocess
import threading
import time

import anyio
import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp

from tests.support import ROOT, missing, program

CLIENT_ID = "console"
CLIENT_SECRET = "console-secret-0123456789"
_UNVISITED = "http://127.0.0.1/callback"
"""The redirect URI of the flows without a browser. They read the code from the redirect, and never follow it."""


class Issuer:
    """npm's oidc-provider, in which every login name is an account.

    `redirect_uris` are those of the client `console`. `default_resource` is the audience for a request without a
    `resource`, which otherwise gets an opaque access token. Access tokens last for `lifetime` seconds.
    """

    def __init__(self, redirect_uris=(), default_resource=None, lifetime=3600):
        console = {
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
            "redirect_uris": [*redirect_uris, _UNVISITED],
            "grant_types": ["authorization_code", "refresh_token"],
        }
        self._settings = {"clients": [console], "defaultResource": default_resource, "lifetime": lifetime}
        self._keys = {}
        """The published keys by their IDs. The first one signs."""
        self._groups = {}
        self._lock = threading.Lock()

    def __enter__(self):
        if not (ROOT / "tests/node/node_modules/oidc-provider").is_dir():
            missing("oidc-provider")
        command = [program("node"), ROOT / "tests/node/issuer.js", json.dumps(self._settings)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        self.url = f"http://127.0.0.1:{self._command('start')}"
        self.rotate_key()
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def _command(self, *command):
        with self._lock:
            print(json.dumps(command), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
        assert answer, f"The issuer ended during {command[0]}. See its error output."
        return json.loads(answer)

    def stop(self):
        """Close the port and its connections. Clients, sessions and refresh tokens are kept for `start`."""
        self._command("stop")

    def start(self):
        self._command("start")

    def rotate_key(self, keep_old=True):
        """Sign with a new key from now on."""
        if not keep_old:
            self._keys = {}
        self._keys = {secrets.token_hex(8): rsa.generate_private_key(65537, 2048), **self._keys}
        keys = []
        for kid, key in self._keys.items():
            jwk = RSAAlgorithm.to_jwk(key, as_dict=True)
            del jwk["key_ops"]  # It says "sign", which the provider would publish with the public key.
            keys.append(jwk | {"kid": kid, "alg": "RS256", "use": "sig"})
        self._command("setKeys", keys)

    @property
    def key_fetches(self):
        return self._command("keyFetches")

    def set_groups(self, name, groups):
        self._groups[name] = groups
        self._command("setGroups", name, groups)

    def token(self, name, audience, groups=None, **claims):
        """An access token like the provider's own, made without asking it. A claim that is None is left out."""
        if groups is None:
            groups = self._groups.get(name)
        now = int(time.time())
        usual = {
            "iss": self.url,
            "sub": name,
            "aud": audience,
            "email": f"{name}@example.com",
            "groups": groups,
            "scope": "mcp",
            "client_id": CLIENT_ID,
            "jti": secrets.token_hex(8),
            "iat": now,
            "exp": now + self._settings["lifetime"],
        }
        payload = {claim: value for claim, value in (usual | claims).items() if value is not None}
        kid, key = next(iter(self._keys.items()))
        return jwt.api_jws.encode(json.dumps(payload).encode(), key, "RS256", {"kid": kid, "typ": "at+jwt"})

    def subject(self, token, audience):
        """The person whose valid access token this is, or None."""
        try:
            key = self._keys[jwt.get_unverified_header(token)["kid"]]
            return jwt.decode(token, key.public_key(), ["RS256"], audience=audience, issuer=self.url)["sub"]
        except (KeyError, jwt.InvalidTokenError):
            return None

    def authorize(self, url, name):
        """Sign in at an authorization URL without a browser. Return the callback URL, which is not visited."""
        with httpx2.Client(trust_env=False, timeout=60) as client:
            while url.startswith(f"{self.url}/"):
                response = client.get(url)
                if response.status_code == 200:
                    response = client.post(url, data={"login": name})
                assert response.next_request, response.text
                url = str(response.next_request.url)
        return url

    def signed_in_token(self, name, audience):
        """An access token from the authorization code flow."""
        verifier = secrets.token_urlsafe(32)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
        common = {"client_id": CLIENT_ID, "redirect_uri": _UNVISITED, "resource": audience}
        query = {**common, "response_type": "code", "code_challenge": challenge, "code_challenge_method": "S256"}
        callback = self.authorize(str(httpx2.URL(f"{self.url}/auth", params=query)), name)
        code = httpx2.URL(callback).params["code"]
        form = {**common, "grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        with httpx2.Client(auth=(CLIENT_ID, CLIENT_SECRET), trust_env=False, timeout=60) as client:
            return client.post(f"{self.url}/token", data=form).raise_for_status().json()["access_token"]

    def sdk_auth(self, name, server_url):
        """The SDK's own OAuth client as an httpx2 auth. When challenged, it discovers, registers and signs in."""

        async def authorize(auth, challenge):
            request = await auth.start_authorization(challenge, session_id=name)
            callback = await anyio.to_thread.run_sync(self.authorize, request.url, name)
            await auth.finish_authorization(callback, session_id=name)

        uri = _UNVISITED + "/{issuer_hash}"
        app = OAuthApp("Test host", store=InMemoryOAuthStore(), redirect_uri=uri, authorization_handler=authorize)
        return app.auth(server_url, user_id=name)


async def sign_in(page, name):
    """Fill in the issuer's login page in a Playwright page, and wait for the page that it leads to."""
    await page.get_by_label("Login name").fill(name)
    async with page.expect_navigation():
        await page.get_by_role("button", name="Sign in").click()
