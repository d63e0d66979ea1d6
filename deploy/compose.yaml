# Two replicas behind nginx, with Redis as their store. docs/guides/deploy.md says what to put in .env.
name: mcp-codemode

x-gateway: &gateway
  build: ..
  env_file: .env
  volumes:
    # A folder, because a mount of the file alone would miss an editor's new copy of it.
    - ./config:/etc/mcp-codemode:ro
    - home:/var/lib/mcp-codemode
    # Each replica's control socket is here, so that a command in either container reaches both.
    - tmp:/tmp
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  # After SIGTERM, runs get `limits.runSeconds` to finish. Keep this 30 s above that.
  stop_grace_period: 90s
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy

services:
  gateway-1:
    <<: *gateway
    hostname: gateway-1

  gateway-2:
    <<: *gateway
    hostname: gateway-2

  proxy:
    image: nginx:1
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
    ports:
      # Add TLS before publishing on any other address: tokens travel in a header.
      - 127.0.0.1:8000:8000
    restart: unless-stopped
    depends_on:
      gateway-1:
        condition: service_healthy
      gateway-2:
        condition: service_started

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?Set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes:
      - redis:/data
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s
      start_period: 60s
    restart: unless-stopped

volumes:
  home:
  redis:
  tmp:
    driver_opts: {type: tmpfs, device: tmpfs}
