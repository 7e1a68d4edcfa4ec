"""Every constant of the spatial models that was tuned, and not derived. docs/calibration.md says on what.

Lengths are in voxels of 3 mm. Smoothing is in steps of diffusion: ``k`` steps have an sd of ``sqrt(k) / 2`` voxels.
"""

import numpy as np

# The adaptive prior, in units of the median voxel's precision.
RIDGE = 0.04
QUIET_STRENGTH = 3.0
# The window in which its strength is learnt: an sd, and the side of a cube that holds as many voxels.
STRENGTH_WINDOW = 1.9
STRENGTH_WINDOW_SIDE = 4.64
# A window is taken to hold this many more voxels, of the typical strength.
PSEUDO_COUNT = 1.1
# No window moves the typical strength by more than this, in log units.
ROBUST_LIMIT = 0.75
# Where this prior takes voxels as independent, they count for their redundancy to this power less.
TEMPERING = 0.65

# At the finest scales the noise field would magnify any small difference between an estimate and its null maps.
FIELD_SHARE_WHILE_LEARNING = 0.7
# The noise field has no share at the first of these fractions of the quiet strength, and all of it at the second.
RELAXED_AND_QUIET = (0.12, 0.3)
# Under the Laplacian prior it has this share, if coarse and fine scales agree on the log strength to within the second.
LAPLACIAN_FIELD_SHARE = 0.9
LAPLACIAN_AGREEMENT = 0.27
# However smooth the noise, broad effects are still measured.
LEAST_WHITE_PRECISION = 0.025

# However little of the brain-wide patterns an estimate holds, some of it may be effect.
LARGEST_SHARED_NOISE = 0.9
# Of the regression on null maps, against a usual one's power.
SHARED_NOISE_RIDGE = 0.15

# Lumps are looked for after these numbers of steps.
LUMP_STEPS = (5, 13, 29)
# A voxel is negligible only if the unshrunk estimate is too, after this many.
SUPPORT_STEPS = 3
# A sheet has fewer neighbours within any distance, so it needs more steps to average as much noise.
MESH_SUPPORT_STEPS = 9
# On grids coarser than this, both keep their widths in mm.
COARSEST_VOXEL_MM = 4.0
# A run's map may be this much noisier than its null maps, whose rhythms differ. More spread is put down to effects.
LARGEST_EXTRA_NOISE = 1.1
# Null maps miss some rhythms, so no voxel's are taken to be smaller than this share of the median voxel's.
LEAST_NULL_SD = 0.75
# Across people, the variance of a smoothed map is known as well as from this many voxels' residuals.
VOXELS_OF_FREEDOM = 10
# An F contrast's rows share any error in the noise's variance. It is taken to have this many degrees of freedom.
SHARED_ERROR_FREEDOM = 50

# A lump's floor is the highest of: this many sds of the noise after the widest smoothing,
FLOOR_IN_BROAD_NOISE = 3.0
# this many sds of the noise in the posterior mean,
FLOOR_IN_OWN_NOISE = 2.0
# and the share of the lump's peak that a prior spreads beyond its edge, up to so many sds of the unshrunk noise.
FLOOR_SHARE_OF_PEAK = 0.19
LARGEST_SPREAD = 1.5

# The sd of the window that evidence is pooled in, in mm, and of that in which its noise is, in voxels.
EVIDENCE_WINDOW_MM = 2.0
EVIDENCE_NOISE_WINDOW = 2.0
# An effect that is present is normal with one of these variances, in squared standard errors, each as likely.
SLAB_VARIANCES = np.array([4.0, 16.0, 64.0])
# More effects than this share the variance of this many, lest each one's Occam factor deny a clear response.
EFFECTS_AT_FULL_SIZE = 2
# The share of voxels at which a regressor has an effect is one of these, each as likely.
EXTENTS = np.geomspace(0.01, 0.9, 12)
# As the other ridge. Removing weaker patterns too would add more Monte Carlo error than evidence.
EVIDENCE_RIDGE = 1.0
