"""Runs a script: the event loop, the wire to the gateway, and stand-ins for what WebAssembly lacks."""
