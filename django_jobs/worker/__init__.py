"""Processes, threads and timing. docs/architecture.md shows how the parts fit."""
