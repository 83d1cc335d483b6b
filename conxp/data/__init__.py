"""Images, their classes, the tables and lists that people save, and the cache."""
