"""Where flows run."""

# Some of these modules import Prefect first, and it reads its telemetry settings only once.
import tokenmill.tasks  # noqa: F401
