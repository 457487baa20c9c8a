"""Runs first in every Python process that a test starts."""

import gc

# Prefect, transformers and Dask then import a quarter faster, which is minutes over all the tests.
gc.set_threshold(100_000)
