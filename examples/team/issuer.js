// Stands in for a company's OpenID provider. Anyone can sign in under any name, so it listens on loopback alone.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import { configuration, cookieNames, respond } from "./provider.js";

const ISSUER = "http://127.0.0.1:9000";
const GROUPS = { first: ["staff"], second: ["staff"], lead: ["leads"], admin: ["ops"] };
const CONSOLE = {
  client_id: "console",
  client_secret: "demo-client-secret",
  redirect_uris: ["http://127.0.0.1:8000/console/sign-in/callback"],
};

const { hostname, port } = new URL(ISSUER);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const groups = new Map(Object.entries(GROUPS));
const provider = new Provider(ISSUER, configuration({ port, keys: [key], clients: [CONSOLE], groups, lifetime: 3600 }));

const server = createServer((request, response) => {
  // Each sign-in asks for a name again, so that one browser can be several people.
  if (request.url.startsWith("/auth?")) {
    delete request.headers.cookie;
    response.setHeader("Set-Cookie", `${cookieNames(port).session}=; Path=/; Max-Age=0`);
  }
  respond(provider, request, response);
});
server.listen(port, hostname, () => console.log(`The demo issuer is at ${ISSUER}`));
