"""Setting two answers, or two gradients, side by side."""
