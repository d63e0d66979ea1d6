# The gateway as an HTTP service. docs/guides/deploy.md says how to build and run it.

# Debian 12 or later, or an image made from it.
ARG BASE=debian:12-slim

FROM ${BASE} AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3-venv tini \
    && apt-get clean \
    && rm -r /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /var/lib/mcp-codemode mcp-codemode \
    && install -d -m 700 -o mcp-codemode -g mcp-codemode /var/lib/mcp-codemode /var/cache/mcp-codemode
# The cache is outside the home folder, because a volume there would hide the compiled sandbox and the model.
ENV PATH=/opt/mcp-codemode/bin:$PATH \
    LANG=C.UTF-8 \
    HF_HOME=/var/cache/mcp-codemode/huggingface \
    MCP_CODEMODE_CACHE_DIR=/var/cache/mcp-codemode \
    MCP_CODEMODE_CONFIG=/etc/mcp-codemode/config.json

# Only two folders leave this stage, so a mirror's address or password does not reach the image or its history.
FROM system AS build
ARG EXTRAS=search,charts,redis,otel
ARG PIP_INDEX_URL
ARG HF_ENDPOINT
ARG HF_HUB_DISABLE_XET
ARG HF_HUB_DOWNLOAD_TIMEOUT
ARG HF_HUB_ETAG_TIMEOUT
# Downloads trust the same certificates as the base does.
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
COPY . /source
RUN python3 -m venv /opt/mcp-codemode \
    && pip install --quiet --no-cache-dir "/source[${EXTRAS}]"
USER mcp-codemode
# `warm` succeeds without the model, since search then uses keywords. The build must not.
# The hub's client logs the addresses that it downloads from in `xet`.
RUN echo '{"codemode": {"search": {"backend": "onnx"}}}' >/tmp/config.json \
    && mcp-codemode warm --config /tmp/config.json | tee /tmp/report \
    && grep --quiet '^Sandbox: passed' /tmp/report \
    && grep --quiet '^Search: keyword and onnx' /tmp/report \
    && rm -rf "$HF_HOME/xet"

FROM system
COPY --from=build /opt/mcp-codemode /opt/mcp-codemode
COPY --from=build --chown=10001:10001 /var/cache/mcp-codemode /var/cache/mcp-codemode
# Kubernetes can tell that a user is not root only from a number.
USER 10001:10001
WORKDIR /var/lib/mcp-codemode
VOLUME /var/lib/mcp-codemode
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
# tini reaps the processes that stdio servers leave behind.
ENTRYPOINT ["tini", "--", "mcp-codemode"]
CMD ["serve", "--http", "--host", "0.0.0.0"]
