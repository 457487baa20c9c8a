"""Where steps run: supervised processes, so that a crash costs one attempt at one step."""

from tokenmill.workers.interface import Watch, Workers
from tokenmill.workers.pool import WorkerPool, usable_cores

__all__ = ["Watch", "WorkerPool", "Workers", "usable_cores"]
