"""The cache on disk, with which a second process starts warm. See docs/cache.md."""
