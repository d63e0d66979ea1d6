// Runs oidc-provider on loopback for tests/team/issuer.py. Usage: SETTINGS_AS_JSON
// Each line of the input is a command with its arguments, and gets one line in answer. It ends with its input.
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import Provider from "oidc-provider";
import MemoryAdapter from "oidc-provider/lib/adapters/memory_adapter.js";
import { configuration, respond } from "../../examples/team/provider.js";

console.info = console.error; // The provider's notices must not pass for answers.
const settings = JSON.parse(process.argv[2]);
const storage = new Map(); // Clients, sessions and grants outlive a provider, which a change of keys replaces.
const groups = new Map();
let port = 0;
let keyFetches = 0;
let provider;

function newProvider(keys) {
  return new Provider(`http://127.0.0.1:${port}`, {
    ...configuration({ ...settings, port, keys, groups }),
    adapter: (model) => new MemoryAdapter(model, storage),
  });
}

const server = createServer((request, response) => {
  if (request.url === "/jwks") keyFetches += 1;
  return respond(provider, request, response);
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
