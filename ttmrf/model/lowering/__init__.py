"""Rewrite structured factors as small non-negative tables over auxiliary variables."""
