"""Question answering and dialogue examples for sequence-to-sequence models."""
