"""One Prefect task for each stage."""

import tokenmill.orchestration  # noqa: F401
