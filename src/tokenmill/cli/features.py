"""Commands that make fine-tuning examples."""

COMMANDS = ()
