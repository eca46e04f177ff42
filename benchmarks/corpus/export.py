"""Exports one of the corpus's PyTorch models: `python -m benchmarks.corpus.export FOLDER NAME`.

Names ending in _dynamo use the exporter built on torch.export; the others use the TorchScript one.
"""

import contextlib
import sys
from pathlib import Path

import torch
import transformers
from torch import nn

from benchmarks.corpus import models


class Residual(nn.Module):
    """A ResNet basic block whose parameter names match the published checkpoint."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride != 1:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        widths = [64, 64, 128, 256, 512]
        for i in range(1, 5):
            first = Residual(widths[i - 1], widths[i], 1 if i == 1 else 2)
            self.add_module(f"layer{i}", nn.Sequential(first, Residual(widths[i], widths[i], 1)))
        self.fc = nn.Linear(512, 1000)

    def forward(self, image):
        x = nn.functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Call(nn.Module):
    """Give a model a flat tensor-in, tensor-out signature."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def gpt2_step(model, ids, mask, *past):
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    out = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
    return out.logits, *(t for layer in out.past_key_values.layers for t in (layer.keys, layer.values))


def describe(name):
    """Return (module, dynamic axes by input name, output names, exporter options)."""

    def load(cls, repo):
        return cls.from_pretrained(repo, attn_implementation="eager")

    image_axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    text_axes = {0: "batch", 1: "length"}
    if name.startswith("resnet18"):
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        model = ResNet18()
        model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
        if name.endswith("fp16"):
            model = model.half()
        return model, image_axes, ["logits"], {"do_constant_folding": False}
    if name.startswith("gpt2_kv"):
        model = load(transformers.GPT2LMHeadModel, "distilbert/distilgpt2")
        axes = {"input_ids": text_axes, "attention_mask": {0: "batch", 1: "total"}}
        axes |= {f"past_{i}": {0: "batch", 2: "past"} for i in range(12)}
        return Call(model, gpt2_step), axes, ["logits", *(f"present_{i}" for i in range(12))], {}
    if name.startswith("whisper"):
        model = load(transformers.WhisperForConditionalGeneration, "openai/whisper-tiny")
        if "_enc_" in name:
            module = Call(model.model.encoder, lambda m, x: m(x).last_hidden_state)
            return module, {"features": {0: "batch"}}, ["states"], {}

        def decode(m, ids, states):
            out = m.model.decoder(input_ids=ids, encoder_hidden_states=states, use_cache=False)
            return m.proj_out(out.last_hidden_state)

        axes = {"input_ids": text_axes, "encoder_states": {0: "batch", 1: "frames"}}
        return Call(model, decode), axes, ["logits"], {}
    if name == "t5_enc_ts":
        model = load(transformers.T5EncoderModel, "google-t5/t5-small")
        module = Call(model, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask).last_hidden_state)
        return module, dict.fromkeys(["input_ids", "attention_mask"], text_axes), ["states"], {}
    if name == "minilm_functions":
        model = load(transformers.BertModel, "sentence-transformers/all-MiniLM-L6-v2")
        layer = model.encoder.layer[0]
        functions = {type(layer), type(layer.attention.self), type(layer.intermediate)}
        axes = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], text_axes)
        # forward() skips the exporter's hook, which cannot record the config attribute.
        module = Call(model, lambda m, *inputs: m.forward(*inputs).last_hidden_state)
        return module, axes, ["states"], {"export_modules_as_functions": functions}
    raise KeyError(name)


def export(name, dest):
    module, axes, outputs, options = describe(name)
    example = models.feeds(name, 1)
    inputs = tuple(torch.from_numpy(example[key]) for key in axes)
    if name.endswith("_dynamo"):
        # This exporter keeps the weights in NAME.onnx.data, next to the model.
        shapes = tuple(dict.fromkeys(a, torch.export.Dim.DYNAMIC) for a in axes.values())
        options |= {"dynamo": True, "dynamic_shapes": (shapes,), "external_data": True}
    else:
        options |= {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
        if name.startswith(("gpt2", "whisper_dec")):
            use_broadcast_masks()
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            inputs,
            str(Path(dest) / f"{name}.onnx"),
            input_names=list(axes),
            output_names=outputs,
            **options,
        )


def use_broadcast_masks():
    """Build attention masks by broadcasting: the TorchScript tracer cannot follow vmap."""

    def broadcast(mask_function, bh_indices=True):
        def mask(batch, head, query, key):
            full = mask_function(
                batch[:, None, None, None],
                head[None, :, None, None],
                query[None, None, :, None],
                key[None, None, None, :],
            )
            return full.expand(batch.shape[0], head.shape[0], query.shape[0], key.shape[0])

        return mask

    transformers.masking_utils._vmap_for_bhqkv = broadcast  # noqa: SLF001 (it has no public hook)
    transformers.masking_utils.TransformGetItemToIndex = contextlib.nullcontext
    # Detecting packed sequences needs aten::diff, which this exporter lacks.
    transformers.masking_utils.find_packed_sequence_indices = lambda position_ids: None


if __name__ == "__main__":
    export(sys.argv[2], sys.argv[1])
