// Runs one script through the TypeScript SDK, accepting every question. Usage: ERA CODE (URL | COMMAND...)
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [era, code, target, ...args] = process.argv.slice(2);
const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: {} }, versionNegotiation: { mode: era } },
);
const questions = [];
client.setRequestHandler("elicitation/create", async (request) => {
  questions.push(request.params.message);
  return { action: "accept", content: {} };
});
await client.connect(
  target.startsWith("http://")
    ? new StreamableHTTPClientTransport(new URL(target))
    : new StdioClientTransport({ command: target, args, env: process.env }),
);
const { tools } = await client.listTools();
const result = await client.callTool({ name: "execute_code", arguments: { code } }, { timeout: 150_000 });
const modern = client.getNegotiatedProtocolVersion() >= "2026";
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), text: result.content[0].text, questions, modern }));
await client.close();
