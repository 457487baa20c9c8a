"""Where flows run."""

# Some of these modules import Prefect first, and it reads its telemetry settings only once.
import tokenmill.orchestration  # noqa: F401
