"""Released names. They live in `tokenmill.execution`."""

from tokenmill.execution.pool import WorkerPool, usable_cores
from tokenmill.execution.workers import Watch, Workers

__all__ = ["Watch", "WorkerPool", "Workers", "usable_cores"]
