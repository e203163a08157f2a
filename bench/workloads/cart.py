"""A pole on a cart, as an environment in plain Python and NumPy."""

import math

import numpy as np

STEPS = 50


class Cart:
    """Every episode lasts `STEPS` steps, so that two of them are the same amount of work."""

    def reset(self) -> np.ndarray:
        self.state, self.time = np.array([0.0, 0.0, 0.05, 0.0], np.float32), 0
        return self.state

    def step(self, action: int) -> tuple[np.ndarray, float, bool]:
        _, speed, angle, spin = self.state
        push = 9.0 if action else -9.0
        rates = speed, push, spin, 14.7 * math.sin(angle) - 1.5 * push * math.cos(angle)
        self.state, self.time = self.state + 0.02 * np.array(rates, np.float32), self.time + 1
        return self.state, math.cos(angle), self.time == STEPS
