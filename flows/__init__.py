"""Prefect flows."""

import tokenmill.tasks  # noqa: F401 (it turns telemetry off, and must come before Prefect)
from tokenmill.flows.main_job import pipeline

__all__ = ["pipeline"]
