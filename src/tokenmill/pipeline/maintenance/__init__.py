"""Looking after a store: what is in it, what a run would do, and what can go."""
