"""Encoding engines: the reference, and the fast engines that are checked against it."""
