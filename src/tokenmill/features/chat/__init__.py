"""Conversations as examples for a causal model, with loss on the assistant's turns alone."""
