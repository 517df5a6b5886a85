"""Queries on a model: prepare, plan, run the engines, and report."""
