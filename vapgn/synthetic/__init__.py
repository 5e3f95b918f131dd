"""Synthetic training shapes: procedural generators for each class, and recombined meshes.

Shapes are built in the canonical orientation, +X front and +Y up, at any scale. A builder yields
parts, each with a material, and draws every choice from the generator that it is given.
"""
