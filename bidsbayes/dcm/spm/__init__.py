"""What ``conventions="spm"`` selects, for checking published results."""

from bidsbayes.dcm.spm.bold import fit_fmri
from bidsbayes.dcm.spm.spectral import fit_spectra

# By the kind of model.
SPM_FITS = {"fmri": fit_fmri, "spectral": fit_spectra}
