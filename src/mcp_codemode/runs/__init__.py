"""One run: prepare, check, execute, record, report."""
