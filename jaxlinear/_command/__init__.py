"""The command that shows and times the models on generated data."""
