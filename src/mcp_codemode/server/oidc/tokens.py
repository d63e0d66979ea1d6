"""Reads who a token is for, and tells hosts where to get one (RFC 9728 and RFC 6750, as the MCP specification asks)."""

from mcp_codemode.common.budgets import clip
from mcp_codemode.common.callers import Identity, signed_in_name
from mcp_codemode.common.errors import CodemodeError
from mcp_codemode.common.models import Json
from mcp_codemode.config.dialects import dig
from mcp_codemode.config.models import Oidc
from mcp_codemode.server.oidc.issuer import InvalidToken, OidcIssuer

METADATA_PATH = "/.well-known/oauth-protected-resource"
MAX_SUBJECT_CHARS = 255
"""OpenID Connect's own limit."""
_NAME_CLAIMS = ("email", "preferred_username", "upn", "name")
_NAME_CHARS = 100


class NotAdmitted(CodemodeError):
    """A token is valid, and its holder may not use the gateway."""


class InsufficientScope(NotAdmitted):
    """A token lacks one of the config's scopes."""


class OidcSignIn:
    """The gateway as a protected resource of one issuer."""

    def __init__(self, settings: Oidc, public_url: str) -> None:
        self.settings = settings
        self.issuer = OidcIssuer(settings.issuer)
        self.resource = f"{public_url}/mcp"
        self._metadata_url = f"{public_url}{METADATA_PATH}/mcp"
        audiences = (settings.audience,) if isinstance(settings.audience, str) else settings.audience
        self.audiences = audiences or (self.resource,)

    def resource_metadata(self) -> Json:
        metadata: Json = {
            "resource": self.resource,
            "authorization_servers": [self.settings.issuer],
            "bearer_methods_supported": ["header"],
        }
        if self.settings.scopes:
            metadata["scopes_supported"] = self.settings.scopes
        return metadata

    def challenge_parameters(self) -> list[str]:
        """Return the parameters for `WWW-Authenticate` that lead a host to the issuer."""
        parameters = [f'resource_metadata="{self._metadata_url}"']
        if self.settings.scopes:
            parameters.append(f'scope="{" ".join(self.settings.scopes)}"')
        return parameters

    async def identify(self, access_token: str) -> Identity:
        """Raises `InvalidToken`, `NotAdmitted` or `IssuerUnavailable`."""
        claims = await self.issuer.verify(access_token, self.audiences)
        granted = {*_words(claims.get("scope")), *_words(claims.get("scp"))}
        for scope in self.settings.scopes:
            # Entra ID is asked for a scope under the API's URL, and grants it by its last part.
            if scope not in granted and scope.rpartition("/")[2] not in granted:
                raise InsufficientScope(f"The token needs the scopes {' '.join(self.settings.scopes)}.")
        return self.identity_in(claims)

    def identity_in(self, claims: Json) -> Identity:
        """Return who verified claims are about. Raises `InvalidToken` or `NotAdmitted`."""
        subject = claims["sub"]
        if not isinstance(subject, str) or not subject.isprintable() or not 0 < len(subject) <= MAX_SUBJECT_CHARS:
            raise InvalidToken(f"The token's subject is not a text of 1 to {MAX_SUBJECT_CHARS} printable characters.")
        return Identity(signed_in_name(self.settings.issuer, subject), self._groups_in(claims), display_name_in(claims))

    def _groups_in(self, claims: Json) -> frozenset[str]:
        """The claim's name may itself hold dots, as a URL does. Otherwise they lead into nested claims."""
        name = self.settings.groups_claim
        groups = claims[name] if name in claims else dig(claims, *name.split("."))
        if isinstance(groups, str):
            return frozenset([groups])
        if isinstance(groups, list):
            return frozenset(str(group) for group in groups)

        # The groups that are left out may be the ones that restrict this person.
        is_left_out = dig(claims, "_claim_names", name) is not None or (name == "groups" and "hasgroups" in claims)
        if is_left_out:
            raise NotAdmitted(
                "You are in too many groups for the issuer to list them in a token. The gateway's operator can have it "
                'list only the groups that are assigned to this application, or use roles, with "groupsClaim": "roles".'
            )
        if groups is not None:
            raise NotAdmitted(
                f"The token's claim {name!r} is not a list of groups. See codemode.http.oidc.groupsClaim."
            )
        return frozenset()


def display_name_in(claims: Json) -> str:
    for claim in _NAME_CLAIMS:
        name = claims.get(claim)
        if isinstance(name, str) and name and name.isprintable():
            return clip(name, _NAME_CHARS)
    return ""


def _words(claim: object) -> list[str]:
    """Issuers give scopes as one text or as a list."""
    if isinstance(claim, str):
        return claim.split()
    if isinstance(claim, list):
        return [str(word) for word in claim]
    return []
