"""Looking between samples for spikes and collapses."""
