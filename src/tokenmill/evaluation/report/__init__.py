"""The report on a run's scores: one HTML page, with the figures as JSON and CSV beside it."""
