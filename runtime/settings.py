"""The settings of the whole process. The frameworks' own caches and determinism are that wide."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Settings:
    cache_dir: str | None = None
    deterministic: bool = False


current = Settings()
