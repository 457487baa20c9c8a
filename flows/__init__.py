"""Prefect flows."""

import tokenmill.tasks  # noqa: F401 (it turns telemetry off, and must come before Prefect)
from tokenmill.flows.corpus import build_corpus
from tokenmill.flows.evaluation import compare_tokenizers, parity
from tokenmill.flows.feature_job import build_features
from tokenmill.flows.main_job import pipeline
from tokenmill.flows.sweeping import sweep

__all__ = ["build_corpus", "build_features", "compare_tokenizers", "parity", "pipeline", "sweep"]
