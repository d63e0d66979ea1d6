"""A file system in the instance's own memory, so that it is private, under the memory limit, and gone with it."""
