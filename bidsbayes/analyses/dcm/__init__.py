"""Dynamic causal models of subjects and groups."""
