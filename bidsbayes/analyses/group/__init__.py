"""Group maps of effects, and of which model explains each voxel."""
