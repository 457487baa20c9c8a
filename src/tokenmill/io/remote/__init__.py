"""Files that are somewhere else: on the Hub, at a URL, or on any file system of fsspec."""
