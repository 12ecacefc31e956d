"""Keep results: a SQLite database on each machine, and bundles to move them about."""
