"""What the passes are told about a function: its source, and facts from values or from text."""
