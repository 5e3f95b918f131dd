"""Meshes, and the views, points and voxels that are computed from them.

The canonical frame is +Y up and +X front, centred on the bounding box, whose longest side is 1.
"""
