"""The commands of the command line, and what they share: files, settings and workers."""
