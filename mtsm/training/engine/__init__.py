"""What every stage runs on: the step, the loop and its callbacks."""
