"""What a least-squares fit says about its own uncertainty."""
