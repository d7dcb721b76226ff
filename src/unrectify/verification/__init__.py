"""Deciding properties."""
