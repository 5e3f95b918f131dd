"""A reader for each point cloud format. `vapgn.io.clouds` dispatches to them."""
