"""A real collector, an API that can go down, and a gateway whose log can be read."""

import gzip
import json
import os
import subprocess
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec
from pathlib import Path

import httpx2
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.lab import COMMAND
from tests.support import accepts, free_port, missing, until
from tests.threaded_server import ThreadedServer

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
HOST_SPAN = "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{HOST_SPAN}-01"


class Recording(ThreadedServer):
    """Answers every request with `status`, and keeps it. It can be opened again on the same port."""

    def __init__(self, port=0, body=b"{}"):
        super().__init__(port, _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = 200
        self.body = body
        self.headers = {}
        self.requests = []


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.sockets.append(self.connection)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, body))
        self.send_response(self.server.status)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    do_GET = do_POST


def api_entry(folder, port, **keys):
    """An OpenAPI service with one operation, `ping`."""
    parameter = {"name": "note", "in": "query", "schema": {"type": "string"}}
    operation = {"operationId": "ping", "parameters": [parameter], "responses": {}}
    spec = {"openapi": "3.1.0", "info": {"title": "api", "version": "1"}, "paths": {"/ping": {"get": operation}}}
    (folder / "spec.json").write_text(json.dumps(spec))
    return {"spec": str(folder / "spec.json"), "baseUrl": f"http://127.0.0.1:{port}", **keys}


def with_apis(config, **apis):
    config.write_text(json.dumps(json.loads(config.read_text()) | {"openapi": apis}))
    return config


class Collector:
    """What rotel has passed on to its backend."""

    def __init__(self, url, backend):
        self.url = url
        self._backend = backend

    def bodies(self, path):
        return [gzip.decompress(body) for at, _, body in self._backend.requests if at == path]

    def spans(self, trace=None):
        found = []
        for request in map(ExportTraceServiceRequest.FromString, self.bodies("/v1/traces")):
            for resource in request.resource_spans:
                found += [span for scope in resource.scope_spans for span in scope.spans]
        return [span for span in found if trace in (None, span.trace_id.hex())]

    def metrics(self):
        found = {}
        for request in map(ExportMetricsServiceRequest.FromString, self.bodies("/v1/metrics")):
            for resource in request.resource_metrics:
                found |= {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}
        return found


def attributes(item):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}


@asynccontextmanager
async def running_rotel():
    package = find_spec("rotel") or missing("rotel")
    port = free_port()
    with Recording(body=b"") as backend:
        command = [Path(package.origin).with_name("rotel-agent"), "start", "--batch-timeout", "20ms"]
        command += ["--otlp-http-endpoint", f"127.0.0.1:{port}", "--otlp-grpc-endpoint", "127.0.0.1:0"]
        command += ["--otlp-exporter-endpoint", backend.url, "--otlp-exporter-protocol", "http"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as rotel:
            try:
                await until(lambda: accepts(port))
                yield Collector(f"http://127.0.0.1:{port}", backend)
            finally:
                rotel.kill()


class Service:
    """A `serve --http --log-format json` process. Reading its log fails if any line is not JSON."""

    def __init__(self, process):
        self.process = process
        self._lines = []
        for line in process.stderr:
            self._lines.append(line)
            if "Serving MCP" in line:
                break
        self.url = self.log[-1]["message"].split()[-1]
        threading.Thread(target=lambda: [self._lines.append(line) for line in process.stderr], daemon=True).start()

    @property
    def log(self):
        return [json.loads(line) for line in list(self._lines)]

    def events(self, server=None):
        return [entry["event"] for entry in self.log if "event" in entry and entry.get("server") == server]

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx2.get(self.url.removesuffix("/mcp") + path, headers=headers, timeout=30)

    def metrics(self, token):
        """Each sample's value, by its name without the prefix and its labels' values in the order of their names."""
        samples = {}
        for family in text_string_to_metric_families(self.get("/metrics", token).raise_for_status().text):
            for sample in family.samples:
                labels = [value for _, value in sorted(sample.labels.items())]
                samples[sample.name.removeprefix("mcp_codemode_"), *labels] = sample.value
        return samples


@contextmanager
def service(config, **variables):
    command = [*COMMAND, "serve", "--http", "--port", "0", "--log-format", "json", "--config", str(config)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            yield Service(process)
        finally:
            process.terminate()
            process.wait()
