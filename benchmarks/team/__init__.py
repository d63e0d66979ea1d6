"""A team's gateway: many signed-in callers with their own servers, and what a sign-in adds to a run."""
