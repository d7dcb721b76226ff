"""Proofs on a domain: enclosures on a cover of cells, and exact arithmetic."""
