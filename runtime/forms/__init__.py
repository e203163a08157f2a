"""The parts of the runtime helpers that are the same for every framework."""
