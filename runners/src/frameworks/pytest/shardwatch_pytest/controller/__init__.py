"""A pytest session that runs no test, and speaks for the whole run."""
