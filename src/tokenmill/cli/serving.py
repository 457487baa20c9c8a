"""Commands that run recipes unattended."""

COMMANDS = ()
