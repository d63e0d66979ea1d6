"""What a script calls, and the values that it passes and gets."""
