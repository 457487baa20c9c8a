"""Commands that look after a store."""

COMMANDS = ()
