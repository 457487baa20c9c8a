"""Text in, flat ids out: the reference, and the fast paths that are checked against it."""
