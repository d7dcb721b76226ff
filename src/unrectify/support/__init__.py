"""What every layer shares: errors, summaries, files, deadlines and workers."""
