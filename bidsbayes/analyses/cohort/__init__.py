"""The people and visits of a group analysis, and their saved results."""
