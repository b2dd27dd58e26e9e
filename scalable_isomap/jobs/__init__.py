"""Whole jobs: from files, through features and a fit, to an export."""
