"""Batch jobs, which score more rows than memory holds and give one line out for each row in."""
