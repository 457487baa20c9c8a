"""Released names. They live in `tokenmill.execution`."""

from tokenmill.execution.cores import usable_cores
from tokenmill.execution.pool import WorkerPool
from tokenmill.execution.workers import Watch, Workers

__all__ = ["Watch", "WorkerPool", "Workers", "usable_cores"]
