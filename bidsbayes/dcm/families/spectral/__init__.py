"""DCM for the cross-spectra of resting fMRI."""
