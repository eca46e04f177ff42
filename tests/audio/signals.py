"""Sound for tests."""

import numpy as np


def voice(seconds, rate=16000, seed=0):
    """A buzz whose pitch, loudness and colour wander, over noise and a DC offset. Exact in 16 bits."""
    generator = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate

    def wander(low, high):
        return (
            low + (high - low) * (1 + np.sin(2 * np.pi * (generator.uniform(0.5, 4) * time + generator.random()))) / 2
        )

    phase = 2 * np.pi * np.cumsum(wander(100, 220)) / rate
    buzz = sum(wander(0, 1) ** 2 / harmonic * np.sin(harmonic * phase) for harmonic in range(1, 16))
    sound = wander(0.01, 0.3) * buzz + wander(0.001, 0.02) * generator.uniform(-1, 1, len(time)) + 0.01
    return (np.round(sound * 32768) / 32768).astype(np.float32)
