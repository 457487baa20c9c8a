"""What every layer uses: errors, digests, progress and the registry."""

__version__ = "0.1.0"
