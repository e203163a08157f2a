"""What `transpile check` finds, and how it is said."""
