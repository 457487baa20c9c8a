"""A release outside the store: in a folder under plain names, or on the Hub."""
