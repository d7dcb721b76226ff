"""What a network does on samples, and between them."""
