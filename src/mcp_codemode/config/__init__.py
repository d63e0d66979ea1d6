"""Reading a config, in any host's dialect."""
