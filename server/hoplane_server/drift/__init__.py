"""Live evidence on each variant's loss: shadowed traffic, and labels that arrive later."""
