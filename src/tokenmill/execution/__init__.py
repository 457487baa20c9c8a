"""Steps, their retries, and the worker processes or Dask cluster that run them."""
