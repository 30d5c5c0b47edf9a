"""Names a difference: between windows, or in the graph."""
