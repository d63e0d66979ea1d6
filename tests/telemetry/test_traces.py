"""Traces reach a real collector, hold no data, and cost nothing when there is no collector."""

import json
import os
import socket
import subprocess
import sys

import httpx2
import pytest

from mcp_codemode.telemetry.recorder import Telemetry
from tests.lab import cli, http_client, run_id
from tests.server.raw_host import HELLO, started
from tests.server.test_fast_path import MODERN
from tests.support import free_port, until
from tests.telemetry.support import (
    HOST_SPAN,
    TRACE,
    TRACEPARENT,
    Recording,
    api_entry,
    attributes,
    running_rotel,
    service,
    with_apis,
)

SERVER, INTERNAL, CLIENT = 2, 1, 3
PRIVATE = "private-words"
SCRIPT = f"""
tools.api.ping(note={PRIVATE!r})
for name, arguments in [("fail", {{"message": {PRIVATE!r}}}), ({PRIVATE!r}, {{}})]:
    try:
        call_tool("lab", name, arguments)
    except ToolError:
        pass
tools.lab.write({PRIVATE!r})
"""


@pytest.fixture
async def collector(monkeypatch):
    async with running_rotel() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        yield collector


async def spans_by_name(collector, trace, count):
    await until(lambda: len(collector.spans(trace)) >= count)
    assert len(collector.spans(trace)) == count
    return {span.name: span for span in collector.spans(trace)}


async def test_one_trace_has_a_request_its_run_and_its_calls_to_both_kinds_of_upstream(lab, collector):
    meta = {"traceparent": TRACEPARENT, "tracestate": "vendor=1", "baggage": f"user={PRIVATE}"}
    with Recording() as api, started(with_apis(lab.config(), api=api_entry(lab.folder, api.server_port))) as host:
        host.greet()
        host.description()  # Later calls take the fast path.
        reply = host.ask(3, "tools/call", name="execute_code", arguments={"code": SCRIPT}, _meta=meta)
        spans = await spans_by_name(collector, TRACE, 6)

        # Another trace does not make it another call: the resume sends nothing.
        first_run = run_id(reply["content"][0]["text"])
        other = {"traceparent": TRACEPARENT.replace(TRACE, "1" * 32)}
        arguments = {"code": SCRIPT, "resume": first_run}
        host.ask(4, "tools/call", name="execute_code", arguments=arguments, _meta=other, novel="for the SDK's path")
        resumed = await spans_by_name(collector, "1" * 32, 6)
        host.ask(5, "tools/call", name=PRIVATE, arguments={}, _meta={"traceparent": [PRIVATE]})
        await until(lambda: any(span.name == "tools/call" and span.kind == SERVER for span in collector.spans()))

    names = {span.span_id.hex(): name for name, span in spans.items()} | {HOST_SPAN: "host"}
    tree = {
        name: (names[span.parent_span_id.hex()], span.kind, attributes(span).get("error.type"))
        for name, span in spans.items()
    }
    assert tree == {
        "tools/call execute_code": ("host", SERVER, None),
        "run": ("tools/call execute_code", INTERNAL, None),
        "tools/call ping": ("run", CLIENT, None),
        "tools/call fail": ("run", CLIENT, "tool_error"),
        "tools/call": ("run", CLIENT, "invalid"),
        "tools/call write": ("run", CLIENT, None),
    }
    assert attributes(spans["run"])["mcp_codemode.run.id"] == first_run
    assert attributes(spans["tools/call ping"]) == {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "ping",
        "mcp_codemode.server": "api",
        "mcp_codemode.outcome": "ok",
        "http.response.status_code": 200,
    }
    assert attributes(resumed["tools/call write"])["mcp_codemode.outcome"] == "replayed"

    def context_of(name):
        return {"traceparent": f"00-{TRACE}-{spans[name].span_id.hex()}-01", "tracestate": "vendor=1"}

    [(_, headers, _)] = api.requests
    assert {name: headers[name] for name in meta if name in headers} == context_of("tools/call ping")
    assert lab.calls("write") == [{"item": PRIVATE}]
    assert [entry["meta"] for entry in lab.entries("meta")] == [
        context_of("tools/call fail"),
        context_of("tools/call write"),
    ]

    metrics = await until(collector.metrics)  # They were sent at exit.
    points = metrics["mcp_codemode.call.duration"].histogram.data_points
    counts = {(attributes(point)["server"], attributes(point)["outcome"]): point.count for point in points}
    assert (counts["api", "ok"], counts["lab", "ok"], counts["api", "replayed"]) == (1, 1, 1)
    down = metrics["mcp_codemode.upstream.down"].gauge.data_points
    assert {attributes(point)["server"]: point.as_int for point in down} == {"api": 0, "lab": 0}
    assert PRIVATE.encode() not in b"".join(collector.bodies("/v1/traces") + collector.bodies("/v1/metrics"))
    assert [span.name for span in collector.spans() if span.name.startswith("MCP")] == []


async def test_an_http_header_is_continued_and_run_exports_before_it_exits(lab, collector, monkeypatch):
    config = lab.config(http={"callers": {"ann": {"token": "token-of-ann"}}})
    params = {"name": "execute_code", "arguments": {"code": "1 / 0"}, "_meta": MODERN}
    headers = {"traceparent": TRACEPARENT, "authorization": "Bearer token-of-ann", "mcp-name": "execute_code"}
    headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call"}
    headers |= {"accept": "application/json, text/event-stream"}
    with service(config) as gateway:
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        httpx2.post(gateway.url, json=message, headers=headers, timeout=90).raise_for_status()
        spans = await spans_by_name(collector, TRACE, 2)

        # The gateway is now the remote server of a `run`, whose spans can leave only at its exit.
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
        remote = {"url": gateway.url, "headers": {"Authorization": "Bearer token-of-ann"}}
        done = cli("run", "-c", "tools.remote.execute_code(code='1')", "--config", lab.config({"remote": remote}))
        assert done.returncode == 0, done.stderr
        await until(lambda: len(collector.spans()) == 6)
    calls = {span.kind: span for span in collector.spans() if span.name != "run" and span.trace_id.hex() != TRACE}
    assert calls[SERVER].parent_span_id == calls[CLIENT].span_id
    assert spans["tools/call execute_code"].parent_span_id.hex() == HOST_SPAN
    assert attributes(spans["run"])["enduser.id"] == "http:ann"
    assert [(span.status.code, span.status.message) for span in spans.values()] == [(2, ""), (2, "")]


def test_a_collector_that_never_answers_holds_up_neither_the_run_nor_the_exit(lab):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600000",
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization: Bearer {PRIVATE}",
            "OTEL_BSP_MAX_QUEUE_SIZE": "8",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
        }
        code = "sum(tools.lab.get(n)['id'] for n in range(50))"
        done = cli("run", "-c", code, "--config", lab.config(), env=os.environ | variables, timeout=25)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "1225")
    assert "Queue full" in done.stderr
    assert "name=value" in done.stderr
    assert PRIVATE not in done.stderr


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({}, ""),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_SDK_DISABLED": "true"}, ""),
        ({"OTEL_TRACES_EXPORTER": "console"}, "OTEL_TRACES_EXPORTER must be otlp or none"),
        ({"OTEL_METRICS_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "must be http/protobuf"),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"user:{PRIVATE}@127.0.0.1:1"}, "must be an http:// or https:// URL"),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_HEADERS": f"a={PRIVATE}%0Ax"}, "control character"),
    ],
)
def test_nothing_is_exported_unless_it_is_asked_for_and_can_be(variables, warning, monkeypatch, caplog):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    telemetry = Telemetry()
    telemetry.open({})
    assert not telemetry.is_on
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])
    assert PRIVATE not in caplog.text


def test_a_propagator_that_is_not_installed_is_left_out(lab):
    variables = {"OTEL_PROPAGATORS": "tracecontext, b3"}
    done = cli("run", "-c", "tools.lab.get(7)['id']", "--config", lab.config(), env=os.environ | variables)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "7")
    assert "not installed, and so are left out: ['b3']" in done.stderr


async def test_malformed_trace_headers_stay_out_of_the_log(lab, collector):
    meta = {"traceparent": TRACEPARENT, "tracestate": f"x\n{PRIVATE}", "baggage": f"session={PRIVATE} ;\n"}
    with service(lab.config(http={"callers": {"ann": {"token": "token-of-ann"}}})) as gateway:
        async with http_client(gateway.url, "token-of-ann") as ann:
            assert not (await ann.call_tool("execute_code", {"code": "1"}, meta=meta)).is_error
    assert PRIVATE not in json.dumps(gateway.log)


async def test_the_calls_of_a_run_that_is_not_sampled_have_no_spans(lab, collector, monkeypatch):
    for sampler, tool in [("always_off", "write"), ("always_on", "get")]:
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
        async with lab.gateway() as gateway:
            assert (await gateway.execute(f"tools.lab.{tool}({'1' if tool == 'get' else repr('a')})")).ok
    await until(lambda: len(collector.spans()) >= 2)
    assert sorted(span.name for span in collector.spans()) == ["run", "tools/call get"]


def test_without_the_extra_the_gateway_says_so_and_runs(lab):
    program = "import sys; sys.modules['opentelemetry.sdk'] = None; from mcp_codemode.cli import main; main()"
    command = [sys.executable, "-c", program, "run", "-c", "6 * 7", "--config", lab.config()]
    variables = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.stdout.startswith("42")
    assert done.stderr == "WARNING: No traces are exported: install mcp-codemode with the extra `otel`.\n"


def test_a_gateway_with_no_variable_imports_no_sdk_and_a_cached_start_keeps_the_log_format(lab):
    config = lab.config({"broken": {"command": str(lab.folder / "absent")}})
    command = [sys.executable, "-X", "importtime", "-m", "mcp_codemode", "serve", "--log-format=json"]
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
    for _ in range(2):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen([*command, "--config", config], text=True, **pipes) as gateway:
            print(hello, file=gateway.stdin, flush=True)
            lines = []
            for line in gateway.stderr:
                lines.append(line)
                if "is down" in line:
                    gateway.stdin.close()
        assert [json.loads(line)["server"] for line in lines if not line.startswith("import time:")] == ["broken"]
        assert "mcp_codemode.telemetry.recorder" in "".join(lines)
        assert [line for line in lines if "opentelemetry.sdk" in line or "prometheus" in line] == []


LIBRARY_PROGRAM = """
import asyncio, json, sys
from opentelemetry import baggage, context, metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from mcp_codemode import Gateway, load_config

spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))

async def main():
    context.attach(baggage.set_baggage("user", "ann"))
    async with Gateway(load_config(sys.argv[1])):
        pass
    with trace.get_tracer("agent").start_as_current_span("turn"):
        async with Gateway(load_config(sys.argv[1])) as gateway:
            assert (await gateway.execute("tools.lab.get(1)")).ok
            return reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics

found = {metric.name: metric.data.data_points for metric in asyncio.run(main())}
names = {span.context.span_id: span.name for span in spans.get_finished_spans()}
print(json.dumps({
    "parents": {span.name: span.parent and names[span.parent.span_id] for span in spans.get_finished_spans()},
    "statuses": [span.status.description for span in spans.get_finished_spans()],
    "ready": [p.value for p in found["mcp_codemode.upstream.connections"] if p.attributes["state"] == "ready"],
    "runs": [point.count for point in found["mcp_codemode.run.duration"]],
}))
"""


def test_the_library_uses_the_programs_own_providers(lab):
    seen = json.loads(subprocess.check_output([sys.executable, "-c", LIBRARY_PROGRAM, lab.config()]))
    assert (seen["parents"]["run"], seen["parents"]["tools/call get"]) == ("turn", "run")
    assert (seen["ready"], seen["runs"]) == ([1], [1])
    assert "Unknown" not in str(seen["statuses"])  # The server's answer to the probe.
    assert [list(entry["meta"]) for entry in lab.entries("meta")] == [["traceparent"]]
