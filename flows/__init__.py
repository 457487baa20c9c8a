"""Prefect flows."""

import tokenmill.tasks  # noqa: F401 (it turns telemetry off, and must come before Prefect)
from tokenmill.flows.corpus import build_corpus
from tokenmill.flows.main_job import pipeline

__all__ = ["build_corpus", "pipeline"]
