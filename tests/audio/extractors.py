"""The cases of `extractors.npz`, and how transformers makes it: `python -m tests.audio.extractors`."""

from pathlib import Path

import numpy as np

from tests.audio.signals import voice

FILE = Path(__file__).with_suffix(".npz")
SOUND = voice(0.215)
CASES = {
    "Whisper": {"chunk_length": 1, "feature_size": 20},
    "Wav2Vec2": {"do_normalize": True, "sampling_rate": 16000},
    "Speech2Text": {"num_mel_bins": 20, "feature_size": 20},
    "SeamlessM4T": {"num_mel_bins": 20, "feature_size": 20},
    "Parakeet": {"feature_size": 20},
    "AST": {"num_mel_bins": 20, "max_length": 30},
}

if __name__ == "__main__":
    import transformers

    extractors = {name: getattr(transformers, f"{name}FeatureExtractor")(**CASES[name]) for name in CASES}
    results = {name: extract(SOUND, sampling_rate=16000) for name, extract in extractors.items()}
    features = {name: found.get("input_features", found.get("input_values"))[0] for name, found in results.items()}
    np.savez_compressed(FILE, **{name: np.asarray(data, np.float32) for name, data in features.items()})
