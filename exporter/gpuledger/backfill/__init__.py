"""Puts what the recording rules missed back into Prometheus. docs/backfill.md explains how."""
