"""Readers and writers of mesh, cloud, voxel and image files."""
