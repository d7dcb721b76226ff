"""Dividing the search for regions into jobs, sizing it and checking it."""
