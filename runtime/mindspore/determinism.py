"""MindSpore's deterministic operators."""

from __future__ import annotations

import mindspore as ms

from transpile.runtime.errors import TranspileError
from transpile.runtime.mindspore._internals import DeviceManagerConf


def turn(on: bool) -> bool:
    """Turn deterministic operators on or off. Returns whether that changed anything."""
    if (ms.get_context("deterministic") == "ON") == on:
        return False
    devices = DeviceManagerConf.get_instance()
    if not devices.is_deterministic_configured():
        ms.set_deterministic(on)
    elif ms.get_context("device_target") == "CPU":
        devices.set_deterministic(on)  # the public function refuses a second call
    else:
        raise TranspileError(
            f"`deterministic` can't become {on}: on this device MindSpore sets it once a process\n"
            "  help: call `configure` once, at the start, and don't call `ms.set_deterministic`"
        )
    return True
