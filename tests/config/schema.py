"""Builds docs/config.schema.json from the models and the tables of docs/reference/config.md.

Run it as `python -m tests.config.schema`.
"""

import json
import re

from pydantic.json_schema import GenerateJsonSchema

from mcp_codemode.config.dialects import SYNONYMS
from mcp_codemode.config.models import Config
from tests.support import ROOT

PATH = ROOT / "docs" / "config.schema.json"
_VARIABLE = {"type": "string", "pattern": "[$%]"}
_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_TEXT = {"type": "string"}
_DESCRIBED = ("McpServer", "OpenApiServer", "Settings", "Limits", "Search", "Files", "SandboxSettings")


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema):
        return False


def build():
    page = (ROOT / "docs/reference/config.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w.]+)` \|[^|]*\| ([^|]+) \|$", page, re.MULTILINE)
    meanings = {key.rpartition(".")[2]: re.sub(r"\[\w+\]\((.*?)\)", r"docs/reference/\1", text) for key, text in rows}
    schema = Config.model_json_schema(schema_generator=_Generator)
    models = schema["$defs"]
    del models["StartupInputs"]
    server = models["McpServer"]["properties"]
    del server["transport"], server["inherited"], server["callerDir"], server["privateHome"]
    server |= {"type": dict(_TEXT), "envFile": dict(_TEXT)}
    server["args"]["items"] = server["env"]["additionalProperties"] = _SCALAR
    models["McpServer"]["anyOf"] = [{"required": [key]} for key in ("command", *SYNONYMS["url"])]
    del models["OAuth"]["additionalProperties"]
    for name in ("McpServer", "OpenApiServer"):
        del models[name]["additionalProperties"], models[name]["properties"]["problem"]
        del models[name]["properties"]["callerSecrets"]
        models[name]["properties"]["disabled"] = {"type": "boolean", "default": False}
        models[name]["properties"]["headers"]["additionalProperties"] = _SCALAR
    for name, model in models.items():
        for key, field in model["properties"].items():
            if field.get("type") in ("number", "integer", "boolean") or "enum" in field:
                default = field.pop("default")
                field = model["properties"][key] = {"anyOf": [field, _VARIABLE], "default": default}
            if "$ref" in field:
                field.pop("default", None)
            if name in _DESCRIBED and key not in ("limits", "search", "files", "sandbox"):
                field["description"] = meanings[key]
    blocks = {key: schema["properties"][key] for key in ("mcpServers", "openapi")}
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "mcp-codemode config",
        "type": "object",
        "properties": blocks | {"codemode": {"$ref": "#/$defs/Settings"}},
        "$defs": models,
    }
    return json.dumps(document, indent=2) + "\n"


if __name__ == "__main__":
    PATH.write_text(build(), encoding="utf-8")
