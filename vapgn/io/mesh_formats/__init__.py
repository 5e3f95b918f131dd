"""A reader for each mesh format. `vapgn.io.mesh_files` dispatches to them."""
