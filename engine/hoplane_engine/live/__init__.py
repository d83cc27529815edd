"""The graph as it changes: the bundle's arrays, and each worker's overlay on them."""
