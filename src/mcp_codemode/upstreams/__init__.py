"""The servers that tools come from: MCP servers and OpenAPI services, behind the one `Upstream` protocol.

    UpstreamGroup                     the gateway's servers, or one caller's (gateway_group.py, caller_group.py)
    └── UpstreamSupervisor            starts one account's server, and stops it when it is idle (supervisor.py)
        └── UpstreamHandle            one run of that server, with its cached listing (handle.py, factory.py)
            └── MaskedUpstream        masks secrets in whatever the server sends (masked.py)
                └── DeferredUpstream  only for a server whose secrets must be fetched first (deferred.py)
                    └── McpUpstream or OpenApiUpstream (mcp/, openapi/)

Both kinds share the modules for HTTP (http.py, http_body.py, proxies.py), rate limits (slowdown.py, backoff.py) and
OAuth (login.py, login_storage.py, oauth_steps.py). account.py has a caller's own secrets and logins.
"""
