"""What the three models share: inputs, statuses, the mergeable summary and the descent loop."""
