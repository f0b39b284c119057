"""Checks a version before it goes live: against another, on past decisions, and in a report."""
