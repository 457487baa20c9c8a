"""The faults that tokenmill explains. A message names the place, the cause and the way out."""


class TokenmillError(Exception):
    """Any explained fault. Commands exit with status 1."""


class InputError(TokenmillError):
    """A bad recipe, flag or input. It is never retried, and commands exit with status 2."""


class TransientError(TokenmillError):
    """A fault that may pass, such as a killed worker or a dropped connection. It is retried."""


class StoreError(TokenmillError):
    """The store cannot be used, or a part of it is damaged."""
