"""Tell the user why a function compiled again or ran eagerly."""
