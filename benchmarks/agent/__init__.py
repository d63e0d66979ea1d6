"""Measures a model on a set of tasks, with JSON tool calling and with code mode. See docs/agent-benchmark.md."""
