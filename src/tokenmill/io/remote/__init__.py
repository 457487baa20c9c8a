"""Remote files: on the Hub, at a URL, or on any file system of fsspec."""
