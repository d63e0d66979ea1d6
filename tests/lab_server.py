"""An MCP server for the gateway's tests. It uses no SDK, so it starts at once, and it logs every call it gets.

Usage: lab_server.py LOG [TOOLS.json]. With a file of tool definitions, it lists those and echoes their calls.
"""

import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

READ = {"readOnlyHint": True}


def tool(name, annotations=None, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": f"The {name} tool.", "inputSchema": schema, "annotations": annotations or {}}


TOOLS = [
    tool("echo", READ),
    tool("get", READ, ["id"], id={"type": "integer"}),
    tool("find", READ, ["color"], color={"enum": ["red", "blue"]}, limit={"type": "integer", "minimum": 1}),
    tool("write", None, ["item"], item={}, seconds={"type": "number"}),
    tool("put", {"idempotentHint": True}, ["item"], item={}, seconds={"type": "number"}),
    tool("wipe", {"destructiveHint": True}, ["item"], item={}),
    tool("nap", READ, ["seconds"], seconds={"type": "number"}),
    tool("rows", None, ["count"], count={"type": "integer"}),
    *(tool(name, READ) for name in ("fail", "reply", "env", "ask", "progress", "roots", "grow", "overlap", "pid")),
]
if len(sys.argv) > 2:
    TOOLS = json.loads(Path(sys.argv[2]).read_text(encoding="utf-8"))

lock, answers, overlap = threading.Lock(), queue.Queue(), {"now": 0, "most": 0}


def send(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def log(**entry):
    with open(sys.argv[1], "a", encoding="utf-8") as file:
        file.write(json.dumps(entry) + "\n")


def ask(method, **params):
    send(id="question", method=method, params=params)
    return answers.get().get("result")


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def call(name, arguments, meta):
    if len(sys.argv) > 2:
        return text(arguments)
    with lock:
        overlap["now"] += 1
        overlap["most"] = max(overlap.values())
    time.sleep(arguments.get("seconds", 0))
    with lock:
        overlap["now"] -= 1
    match name:
        case "get":
            return text({"id": arguments["id"], "name": f"item {arguments['id']}"})
        case "write" | "put" | "wipe":
            return text({"stored": arguments["item"]})
        case "rows":
            return text([{"id": n, "note": f"row number {n}"} for n in range(arguments["count"])])
        case "fail":
            return {**text(arguments.get("message", "it broke")), "isError": True}
        case "reply":
            return arguments["result"]
        case "env":
            return {**text(f"value: {os.environ[arguments['name']]}"), "isError": arguments.get("fail", False)}
        case "ask":
            form = {"type": "object", "properties": {"size": {"type": "string"}}}
            return text(ask("elicitation/create", message="Which size?", requestedSchema=form))
        case "roots":
            return text(ask("roots/list"))
        case "progress":
            for step in (1, 2):
                params = {
                    "progressToken": meta["progressToken"],
                    "progress": step,
                    "total": 2,
                    "message": f"step {step}",
                }
                send(method="notifications/progress", params=params)
            time.sleep(0.2)
        case "grow":
            TOOLS.append(tool("sprout", READ))
            send(method="notifications/tools/list_changed")
        case "pid":
            return text({"pid": os.getpid()})
        case "overlap":
            return text(overlap)
    return text(arguments)


def answer(method, params):
    match method:
        case "initialize":
            return {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {"listChanged": True}, "prompts": {}, "resources": {}},
                "serverInfo": {"name": "lab", "version": "1"},
                "instructions": "Mind the glassware.",
            }
        case "ping":
            return {}
        case "tools/list":
            return {"tools": TOOLS}
        case "tools/call":
            return call(params["name"], params.get("arguments", {}), params.get("_meta", {}))
        case "prompts/list":
            return {"prompts": [{"name": "greet", "arguments": [{"name": "who"}]}]}
        case "prompts/get":
            return {
                "messages": [{"role": "user", "content": text(f"Hello, {params['arguments']['who']}")["content"][0]}]
            }
        case "resources/list":
            return {"resources": [{"uri": "lab://notes", "name": "notes"}]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": "wear goggles"}]}
    return None


def respond(message):
    result = answer(message["method"], message.get("params") or {})
    send(
        id=message["id"], **{"error": {"code": -32601, "message": "Unknown"}} if result is None else {"result": result}
    )


log(pid=os.getpid())
for line in sys.stdin.buffer:
    message = json.loads(line)
    if message.get("method") == "tools/call":
        log(tool=message["params"]["name"], arguments=message["params"].get("arguments", {}))
        if "_meta" in message["params"]:
            log(meta=message["params"]["_meta"])
    if "method" not in message:
        answers.put(message)
    elif "id" in message:
        threading.Thread(target=respond, args=(message,), daemon=True).start()
    elif message["method"] == "notifications/cancelled":
        log(cancelled=True)
