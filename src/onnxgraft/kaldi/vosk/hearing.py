"""From sound to what a speech model's network takes: its features, and its i-vector."""

import dataclasses
import functools

import numpy as np

from onnxgraft.audio.framing import loop_body
from onnxgraft.audio.kaldi_features import frame_count, frame_features, map_frames
from onnxgraft.audio.kaldi_options import FeatureOptions
from onnxgraft.audio.postprocessing import normalized
from onnxgraft.audio.sequences import Sequences
from onnxgraft.audio.sizes import between, fitted, size_of
from onnxgraft.ir import Value
from onnxgraft.kaldi.state import State
from onnxgraft.kaldi.vosk import live
from onnxgraft.kaldi.vosk.cmvn import Frames, OnlineCmvn
from onnxgraft.kaldi.vosk.extractor import Extractor
from onnxgraft.kaldi.vosk.ivector import utterance_ivector
from onnxgraft.kaldi.vosk.silence import audible
from onnxgraft.model_builder import ModelBuilder


@dataclasses.dataclass(frozen=True)
class Hearing:
    front: FeatureOptions
    cmvn: OnlineCmvn | None
    extractor: Extractor | None

    def stream(
        self, op: ModelBuilder, state: State, piece: Value, hindsight: live.Hindsight
    ) -> tuple[Sequences, Value | None]:
        op.scope = "features"
        frames = fresh = live.features(op, state, piece, self.front)
        if reach := live.reach(self.cmvn, self.extractor, hindsight):
            frames = live.remembered(op, state, fresh, reach, self.front.dim)
        features = self.cmvn.at(op, frames, op.Range(fresh.start, fresh.stop, 1)) if self.cmvn else fresh.features
        if not self.extractor:
            return Sequences(features), None
        op.scope = "ivector"
        ivector = live.current_ivector(op, state, self.extractor, frames, fresh.start, self.front, hindsight)
        return Sequences(features), ivector

    def whole(self, op: ModelBuilder, sound: Sequences) -> tuple[Sequences, Value | None]:
        op.scope = "features"
        raw = map_frames(op, sound, self.front, functools.partial(frame_features, options=self.front))
        centred = normalized(op, raw, norm_vars=False) if self.front.subtract_mean else raw
        frames = Frames.whole(op, centred.filled(op))
        features = self.cmvn.at(op, frames, op.Range(0, frames.stop, 1)) if self.cmvn else frames.features
        if not self.extractor:
            return raw.holding(features), None
        op.scope = "ivector"
        return raw.holding(features), utterance_ivector(op, self.extractor, frames, audible(op, raw.data, self.front))

    def item_by_item(self, op: ModelBuilder, sound: Sequences) -> tuple[Sequences, Value]:
        """The i-vector magnifies rounding, and a product's rounding depends on its sizes. So each item has its own."""
        op.scope = "items"
        count, least = functools.partial(frame_count, op, options=self.front), self.front.sound.min_samples
        longest = count(size_of(op, sound.data))
        body, item, going = loop_body(op, "item")
        samples = body.Gather(body.Reshape(sound.counts(op), [-1]), item)
        own = between(body, between(body, sound.data, item, body.Add(item, 1), axis=0), 0, samples)
        features, ivector = self.whole(body, Sequences(fitted(body, own, body.Max(samples, least))))
        assert ivector
        body.output(going, "next_item_goes_on", [])
        body.output(body.Squeeze(fitted(body, features.data, longest), axes=[0]), "item_features")
        body.output(body.Squeeze(ivector, axes=[0]), "item_ivector")
        rows, ivectors = op.node("Loop", size_of(op, sound.data, axis=0), np.True_, body=body.graph, outputs=2).outputs
        return sound.holding(rows, count), ivectors
