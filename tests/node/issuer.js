// Runs oidc-provider on loopback for tests/team/issuer.py. Usage: SETTINGS_AS_JSON
// Each line of the input is a command with its arguments, and gets one line in answer. It ends with its input.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";
import MemoryAdapter from "oidc-provider/lib/adapters/memory_adapter.js";

const LOGIN_PAGE = `<!doctype html><title>Sign in</title><link rel="icon" href="data:,">
<form method="post"><label>Login name <input name="login" required></label><button>Sign in</button></form>`;
const DAY = 86_400;

console.info = console.error; // The provider's notices must not pass for answers.
const settings = JSON.parse(process.argv[2]);
const cookieKey = randomUUID();
const storage = new Map(); // Clients, sessions and grants outlive a provider, which a change of keys replaces.
const groups = new Map();
let port = 0;
let keyFetches = 0;
let provider;

function claims(name) {
  return { sub: name, email: `${name}@example.com`, groups: groups.get(name) };
}

function newProvider(keys) {
  return new Provider(`http://127.0.0.1:${port}`, {
    adapter: (model) => new MemoryAdapter(model, storage),
    jwks: { keys },
    clients: settings.clients,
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
    // Browsers share cookies between ports, so each issuer needs names of its own.
    cookies: {
      keys: [cookieKey],
      names: { session: `session_${port}`, interaction: `interaction_${port}`, resume: `resume_${port}` },
      long: { sameSite: "lax" },
    },
    ttl: { AccessToken: settings.lifetime, IdToken: DAY, RefreshToken: DAY, Grant: DAY, Session: DAY, Interaction: DAY },
    renderError: (context, error) => void (context.body = error),
    features: {
      devInteractions: { enabled: false },
      rpInitiatedLogout: { enabled: false },
      registration: { enabled: true },
      revocation: { enabled: true, allowedPolicy: () => true },
      resourceIndicators: {
        defaultResource: () => settings.defaultResource ?? undefined,
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({ audience, scope: "mcp", accessTokenFormat: "jwt" }),
      },
    },
  });
}

async function grantEverything({ session, params, prompt, grantId }) {
  let grant = new provider.Grant({ accountId: session.accountId, clientId: params.client_id });
  if (grantId) grant = await provider.Grant.find(grantId);
  grant.addOIDCScope(params.scope);
  for (const [resource, scopes] of Object.entries(prompt.details.missingResourceScopes ?? {})) {
    grant.addResourceScope(resource, scopes.join(" "));
  }
  return grant.save();
}

async function interact(request, response) {
  const interaction = await provider.interactionDetails(request, response);
  if (interaction.prompt.name === "consent") {
    await provider.interactionFinished(request, response, { consent: { grantId: await grantEverything(interaction) } });
  } else if (request.method === "POST") {
    const accountId = new URLSearchParams(await text(request)).get("login");
    await provider.interactionFinished(request, response, { login: { accountId } });
  } else {
    response.writeHead(200, { "Content-Type": "text/html; charset=utf-8" }).end(LOGIN_PAGE);
  }
}

const server = createServer((request, response) => {
  const url = new URL(request.url, provider.issuer);
  if (url.pathname.startsWith("/interaction/")) {
    return interact(request, response).catch((error) => response.writeHead(400).end(String(error)));
  }
  if (url.pathname === "/jwks") keyFetches += 1;
  if (url.pathname === "/auth") {
    url.searchParams.set("scope", `${url.searchParams.get("scope") ?? ""} mcp`.trim());
    request.url = url.pathname + url.search;
  }
  return provider.callback()(request, response);
});

const commands = {
  async start() {
    await once(server.listen(port, "127.0.0.1"), "listening");
    port = server.address().port;
    return port;
  },
  async stop() {
    server.close();
    server.closeAllConnections();
    await once(server, "close");
  },
  setKeys: (keys) => void (provider = newProvider(keys)),
  setGroups: (name, names) => void groups.set(name, names),
  keyFetches: () => keyFetches,
};

for await (const line of createInterface({ input: process.stdin })) {
  const [command, ...args] = JSON.parse(line);
  console.log(JSON.stringify((await commands[command](...args)) ?? null));
}
process.exit();
