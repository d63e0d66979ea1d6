// The settings and the login page of an oidc-provider that asks for no password. The demo and the tests share them.
import { randomUUID } from "node:crypto";
import { text } from "node:stream/consumers";

const LOGIN_PAGE = `<!doctype html><title>Sign in</title><link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<body style="margin: 20vh auto; width: fit-content; font-family: sans-serif"><h1>Demo issuer</h1>
<form method="post">
  <label>Login name <input name="login" required autofocus autocapitalize="none"></label> <button>Sign in</button>
</form>`;
const DAY = 86_400;
const COOKIE_KEY = randomUUID();

// Browsers share cookies between ports, so each issuer needs names of its own.
export function cookieNames(port) {
  return { session: `session_${port}`, interaction: `interaction_${port}`, resume: `resume_${port}` };
}

// `groups` maps a login name to its groups. Access tokens are JWTs, and last for `lifetime` seconds.
export function configuration({ port, keys, clients, groups, lifetime, defaultResource }) {
  const claims = (name) => ({ sub: name, email: `${name}@example.com`, groups: groups.get(name) });
  return {
    jwks: { keys },
    clients,
    scopes: ["openid", "offline_access", "mcp"],
    claims: { openid: ["sub", "groups"], email: ["email"] },
    conformIdTokenClaims: false,
    findAccount: (_, name) => ({ accountId: name, claims: () => claims(name) }),
    extraTokenClaims: (_, token) => claims(token.accountId),
    issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
    expiresWithSession: () => false,
    pkce: { required: () => true },
    // A client is not held to the scopes that it registered with, since every request gets `mcp` added.
    extraClientMetadata: { properties: ["scope"], validator: (_, key, __, metadata) => void delete metadata[key] },
    cookies: { keys: [COOKIE_KEY], names: cookieNames(port), long: { sameSite: "lax" } },
    ttl: { AccessToken: lifetime, IdToken: DAY, RefreshToken: DAY, Grant: DAY, Session: DAY, Interaction: DAY },
    renderError: (context, error) => void (context.body = error),
    features: {
      devInteractions: { enabled: false },
      rpInitiatedLogout: { enabled: false },
      registration: { enabled: true },
      revocation: { enabled: true, allowedPolicy: () => true },
      resourceIndicators: {
        defaultResource: () => defaultResource ?? undefined,
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({ audience, scope: "mcp", accessTokenFormat: "jwt" }),
      },
    },
  };
}

async function grantEverything(provider, { session, params, prompt, grantId }) {
  let grant = new provider.Grant({ accountId: session.accountId, clientId: params.client_id });
  if (grantId) grant = await provider.Grant.find(grantId);
  grant.addOIDCScope(params.scope);
  for (const [resource, scopes] of Object.entries(prompt.details.missingResourceScopes ?? {})) {
    grant.addResourceScope(resource, scopes.join(" "));
  }
  return grant.save();
}

async function interact(provider, request, response) {
  const interaction = await provider.interactionDetails(request, response);
  if (interaction.prompt.name === "consent") {
    const grantId = await grantEverything(provider, interaction);
    await provider.interactionFinished(request, response, { consent: { grantId } });
  } else if (request.method === "POST") {
    const accountId = new URLSearchParams(await text(request)).get("login");
    await provider.interactionFinished(request, response, { login: { accountId } });
  } else {
    response.writeHead(200, { "Content-Type": "text/html; charset=utf-8" }).end(LOGIN_PAGE);
  }
}

export function respond(provider, request, response) {
  const url = new URL(request.url, provider.issuer);
  if (url.pathname.startsWith("/interaction/")) {
    return interact(provider, request, response).catch((error) => response.writeHead(400).end(String(error)));
  }
  if (url.pathname === "/auth") {
    url.searchParams.set("scope", `${url.searchParams.get("scope") ?? ""} mcp`.trim());
    request.url = url.pathname + url.search;
  }
  return provider.callback()(request, response);
}
