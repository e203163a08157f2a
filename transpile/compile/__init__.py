"""From a live function to a graph: the driver, its fallback order, and what it calls."""
