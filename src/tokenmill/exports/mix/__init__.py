"""A number of tokens in given shares: the plan, the documents that fill it, and its summary."""
