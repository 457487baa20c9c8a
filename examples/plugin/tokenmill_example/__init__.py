"""An example of a tokenmill plug-in. pyproject.toml registers each module's entry."""
