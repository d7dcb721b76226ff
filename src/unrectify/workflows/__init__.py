"""What combines analyses."""
