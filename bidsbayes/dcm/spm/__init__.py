"""What `conventions="spm"` selects, for checking published results."""
