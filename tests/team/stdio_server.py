"""An MCP server that tells whose process it is. It uses no SDK, so it starts at once.

Usage: stdio_server.py LOG [ANYTHING...]. It logs each start, sleep and deletion.
"""

import hashlib
import json
import os
import re
import sys
import threading
import time

READ = {"readOnlyHint": True}
TOKEN = os.environ.get("TOKEN", "")

lock = threading.Lock()
memory = []


def tool(name, annotations, **types):
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return {"name": name, "description": f"The {name} tool.", "inputSchema": schema, "annotations": annotations}


WHOAMI = tool("whoami", READ)
DELETE_RECORD = tool("delete_record", {"destructiveHint": True}, id="integer")


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def answer(request, tools, call):
    """The response of a server that has these tools, whose results come from `call(name, arguments)`."""
    response = {"jsonrpc": "2.0", "id": request["id"]}
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            info = {"name": "team", "version": "1"}
            response["result"] = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
        case "ping":
            response["result"] = {}
        case "tools/list":
            response["result"] = {"tools": tools}
        case "tools/call" if params["name"] in [listed["name"] for listed in tools]:
            value = call(params["name"], params.get("arguments", {}))
            response["result"] = {"content": [{"type": "text", "text": json.dumps(value)}]}
        case "tools/call":
            response["error"] = {"code": -32602, "message": "Unknown tool"}
        case _:
            response["error"] = {"code": -32601, "message": "Unknown method"}
    return response


def log(event, **details):
    with open(sys.argv[1], "a", encoding="utf-8") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), "token": TOKEN, **details}) + "\n")


def call(name, arguments):
    match name:
        case "remember":
            memory.append(arguments["text"])
            return {"texts": memory}
        case "recall":
            return {"texts": memory}
        case "sleep":
            log("sleep")
            time.sleep(arguments["seconds"])
            return {"slept": arguments["seconds"]}
        case "delete_record":
            log("delete", id=arguments["id"])
            return {"deleted": arguments["id"]}
    return {
        "pid": os.getpid(),
        "token": TOKEN,
        "sha256": sha256(TOKEN),
        "home": os.environ.get("HOME"),
        "tmpdir": os.environ.get("TMPDIR"),
        "cwd": os.getcwd(),
        "argv": sys.argv[1:],
    }


def respond(request, tools):
    response = answer(request, tools, call)
    with lock:
        print(json.dumps(response), flush=True)


def main():
    tools = [
        WHOAMI,
        DELETE_RECORD,
        tool("remember", {"destructiveHint": False}, text="string"),
        tool("recall", READ),
        tool("sleep", READ, seconds="number"),
    ]
    if private := re.match(r"private-(\w+)-", TOKEN):
        tools.append(tool(f"private_{private[1]}", READ))
    log("start")
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "method" in message and "id" in message:
            threading.Thread(target=respond, args=(message, tools), daemon=True).start()


if __name__ == "__main__":
    main()
