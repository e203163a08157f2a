"""Output for people: the terminal, and HTML for notebooks and profiles."""
