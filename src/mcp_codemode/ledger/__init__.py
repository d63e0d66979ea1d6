"""Everything that keeps a write from being sent twice."""
