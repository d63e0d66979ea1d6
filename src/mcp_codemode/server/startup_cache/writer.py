"""Saves the gateway's answers for the next start, and checks the answers that this start gave from the cache."""

import json
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import anyio

from mcp_codemode.common import files
from mcp_codemode.common.models import Json, Listing
from mcp_codemode.common.startup_inputs import StartupInputs, changed_since, credentials_mark
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.server.adapter import McpAdapter
from mcp_codemode.server.list_changes import ListKind
from mcp_codemode.server.startup_cache import cache_file
from mcp_codemode.server.startup_cache.early_responder import EarlyResponder
from mcp_codemode.server.startup_cache.request_keys import RequestKeys, method_of

MAX_ANSWERS = 100
SAVE_DELAY_SECONDS = 1
"""The time from a change to its saving. A host's first requests come together, and its first call soon after."""
SAVE_TIMEOUT_SECONDS = 1
"""Saving reads the store, and a store that is down must not keep the gateway from stopping."""

_LIST_KINDS: dict[str, ListKind] = {"tools/list": "tools", "prompts/list": "prompts"}
"""The methods whose answers depend on the catalog."""
_OWN_PACKAGES = ("mcp_codemode", "codemode_stubgen")


@dataclass(frozen=True)
class _GatewayAnswer:
    result: Json
    listings: list[Listing | None]
    """The upstreams' listings at the time of the answer."""


class StartupCacheWriter:
    """Watches the messages between a stdio host and the SDK. `config_option` is `--config` as given, or empty."""

    def __init__(
        self,
        runtime: GatewayRuntime,
        adapter: McpAdapter,
        early_responder: EarlyResponder,
        config_option: str,
        start_task: Callable[..., object],
    ) -> None:
        self._runtime = runtime
        self._adapter = adapter
        self._early_responder = early_responder
        self._config_option = config_option
        self._start_task = start_task
        self._request_keys = RequestKeys()
        self._keys_by_request_id: dict[object, str] = {}
        """The cacheable requests that the gateway has yet to answer."""
        self._answers: dict[str, _GatewayAnswer] = {}
        self._is_save_scheduled = False
        self._saved_data = b""
        self._inputs = _inputs_of(runtime, has_config_option=bool(config_option))
        self._stamp_at_start: str | None = None
        # A file that has changed since the launch may not be what the gateway read. Then nothing is ever saved.
        if self._inputs and not changed_since(self._inputs.paths, early_responder.started_ns):
            self._stamp_at_start = self._inputs.stamp()

    def note_request(self, line: bytes) -> None:
        request = self._request_keys.read(line)
        if request and len(self._keys_by_request_id) < MAX_ANSWERS:
            self._keys_by_request_id[request.message["id"]] = request.key

    def note_response(self, text: str) -> bool:
        """Look at any message from the SDK. Return whether it responds to a request that was answered early."""
        if not self._keys_by_request_id:
            return False
        message = json.loads(text)
        if "method" in message or message.get("id") not in self._keys_by_request_id:
            return False
        key = self._keys_by_request_id.pop(message["id"])
        result = message.get("result")
        has_room = key in self._answers or len(self._answers) < MAX_ANSWERS
        if result is not None and has_room:
            self._answers[key] = _GatewayAnswer(result, self._listings())
            self._schedule_save()

        early_result = self._early_responder.sent_results.pop(message["id"], None)
        if early_result is None:
            return False
        list_kind = _LIST_KINDS.get(method_of(key))
        if list_kind and early_result != result:  # The host was given an outdated list.
            self._start_task(self._adapter.list_changes.announce, self._runtime.caller(), list_kind)
        return True

    async def follow_catalog(self) -> None:
        """Save after each change to the catalog, until cancelled."""
        while True:
            await self._runtime.changed_since(self._runtime.upstreams.version)
            self._schedule_save()

    def _schedule_save(self) -> None:
        """Saving only at the end would not do, because many hosts kill their servers."""
        if not self._is_save_scheduled:
            self._is_save_scheduled = True
            self._start_task(self._save_after_delay)

    async def _save_after_delay(self) -> None:
        await anyio.sleep(SAVE_DELAY_SECONDS)
        self._is_save_scheduled = False
        await self.save()

    async def save(self) -> None:
        # A host that only checks that the gateway starts must not replace a cache that has the list of tools.
        has_listed_tools = "tools/list" in map(method_of, self._answers)
        if self._inputs is None or not has_listed_tools:
            return
        with anyio.move_on_after(SAVE_TIMEOUT_SECONDS):
            description = await self._runtime.next_description()
            self._write(self._inputs, self._results_for_next_start(description))

    def _write(self, inputs: StartupInputs, results: dict[str, Json]) -> None:
        listing_caches = [str(handle.cache.path) for handle in self._runtime.upstreams.handles if handle.cache]
        spec_paths = [path for listing in self._listings() if listing for path in listing.paths]
        all_inputs = inputs._replace(paths=[*inputs.paths, *listing_caches, *spec_paths])
        data = cache_file.StartupCache(self._config_option, all_inputs, results).encode()
        # Encoding stamps the inputs, so this check comes after it, to catch a change at any earlier time.
        if inputs.stamp() != self._stamp_at_start or changed_since(spec_paths, self._early_responder.started_ns):
            return
        if data != self._saved_data:
            with suppress(OSError):  # The next start is only slower.
                files.write_atomically(cache_file.path(), data, durable=False)
                self._saved_data = data

    def _results_for_next_start(self, description: str) -> dict[str, Json]:
        results = {key: answer.result for key, answer in self._answers.items() if self._is_still_valid(key)}
        results |= self._other_hosts_results(results)
        return {key: self._with_current_texts(key, result, description) for key, result in results.items()}

    def _is_still_valid(self, key: str) -> bool:
        """Return whether the next start would give the same answer."""
        if method_of(key) not in _LIST_KINDS:
            return True
        if self._runtime.config.deferred:  # The next start may fetch other secrets.
            return False
        for handle in self._runtime.upstreams.handles:
            # The next start may reach a server that failed. A login is different, because it changes the inputs.
            if not handle.listing and handle.status.state != "needs login":
                return False
        current = self._listings()
        earlier = self._answers[key].listings
        return len(current) == len(earlier) and all(map(operator.is_, current, earlier))

    def _other_hosts_results(self, own_results: dict[str, Json]) -> dict[str, Json]:
        """Hosts with one command line share a file. Another host's list is kept if this host's has the same items."""
        own_lists = [_upstream_items(key, result) for key, result in own_results.items()]
        kept = []
        for key, result in self._early_responder.cached_results.items():
            if key in self._answers:
                continue
            items = _upstream_items(key, result)
            if items is None or items in own_lists:
                kept.append((key, result))
        return dict(kept[: MAX_ANSWERS - len(own_results)])

    def _with_current_texts(self, key: str, result: Json, description: str) -> Json:
        """The description and the instructions stay fixed while a gateway runs. The next start gets fresh ones."""
        if method_of(key) == "tools/list":
            execute_code, *direct_tools = result["tools"]
            return result | {"tools": [execute_code | {"description": description}, *direct_tools]}
        if "instructions" in result:
            return result | {"instructions": self._adapter.instructions(self._runtime.caller())}
        return result

    def _listings(self) -> list[Listing | None]:
        return [handle.listing for handle in self._runtime.upstreams.handles]


def _upstream_items(key: str, result: Json) -> tuple[ListKind, list[Json]] | None:
    """Return a list's kind and its items from the upstreams, or None if the result is no list of tools or prompts."""
    kind = _LIST_KINDS.get(method_of(key))
    if kind is None:
        return None
    if kind == "tools":
        return kind, result[kind][1:]  # The first is `execute_code`.
    return kind, result[kind]


def _inputs_of(runtime: GatewayRuntime, *, has_config_option: bool) -> StartupInputs | None:
    """Return the files and variables that the answers depend on, including the gateway's own code."""
    config = runtime.config
    if config.inputs is None:
        return None
    paths: list[object] = [config.path, credentials_mark()]
    if not has_config_option:  # A new file in this folder may become the config.
        paths.append(files.config_dir())
    paths += [config.codemode.saved, *runtime.saved.paths]
    paths += [
        module.__file__ for name, module in sys.modules.items() if name == "mcp" or name.startswith(_OWN_PACKAGES)
    ]
    return config.inputs._replace(paths=[*config.inputs.paths, *(str(path) for path in paths if path)])
