"""A whole recipe without Prefect, the jobs behind the commands, and store maintenance."""
