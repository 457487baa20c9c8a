"""Records from files: formats, compression, URLs and the Hub. Every stage reads through it."""
