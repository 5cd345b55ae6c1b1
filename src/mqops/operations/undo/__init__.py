"""`mqgov undo`."""
