"""DCM for evoked responses in EEG and MEG."""
