"""What users hand in and get back: inputs, names, statuses and printing."""
