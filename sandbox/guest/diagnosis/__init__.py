"""Says why a script failed, so that the next one is right."""
