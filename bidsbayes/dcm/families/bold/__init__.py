"""DCM for task fMRI."""
