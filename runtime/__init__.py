"""What generated code imports: the call boundary, and the helpers for each framework."""
