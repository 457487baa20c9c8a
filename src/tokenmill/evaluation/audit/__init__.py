"""Finds the faults of a tokenizer. Start at `checks.py`."""
