"""A cheap model for the rows that it is sure of, and a strong one for the others."""
