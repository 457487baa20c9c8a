"""Single jobs behind the commands: the steps of a run, with no Prefect and no release."""
