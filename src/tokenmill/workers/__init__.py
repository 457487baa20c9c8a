"""Where steps run: supervised processes, so that a crash costs one attempt at one step."""

from tokenmill.workers.pool import WorkerPool, usable_cores

__all__ = ["WorkerPool", "usable_cores"]
