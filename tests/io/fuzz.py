"""Feeds mutated models to the loader and the jobs. Only GraftError may come out, and quickly.

    pip install atheris
    python -m tests.io.fuzz FOLDER binary|text|wire [-max_total_time=600 ...]

`wire` tries only the walk of the wire format, and judges it by protobuf's own parser.
FOLDER keeps the corpus, and one input and one traceback for each distinct fault.
"""

import contextlib
import os
import random
import signal
import sys
import traceback
import warnings
from pathlib import Path

import atheris
import onnx
from google.protobuf.message import DecodeError, Message

with atheris.instrument_imports(include=["onnxgraft"]):
    import onnxgraft
    from onnxgraft.cli import inspect
    from onnxgraft.io import loading
    from onnxgraft.listing import as_dot, as_text, describe

from tests.rules.test_rules import CASES, build
from tests.support import traps
from tests.support.random_graphs import random_case

SECONDS = 5
NUMBERS = [0, 1, -1, 2, 3, -2, 4, 7, 8, 9, 16, 255, 2**31, -(2**31), 10**9, 2**63 - 1, -(2**63)]
WORDS = ["", "?", "a\0\n", "../w", "location", "onnxgraft", "mlprodict", "expression", "Expression", "body", "axes"]
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def seeds():
    models = [*map(traps.read_model, sorted(traps.TRAPS.rglob("*.onnxtxt")))]
    models += (random_case(seed, 1 + seed % 2).model for seed in range(400))
    models += (build(text, opset) for _, opset, text, _ in (case.values for case in CASES))
    compressed = [onnxgraft.compress(m, form=form) for m in models[::10] for form in ("function", "attribute")]
    return [model for model in models + compressed if model.ByteSize() < 4000]


def parts(message):
    yield message
    for field, content in message.ListFields():
        if field.message_type:
            for part in [content] if isinstance(content, Message) else content:
                yield from parts(part)


def mutate_field(model, rng):
    """Most changes of single bytes break the encoding; this reaches what lies behind it."""
    everything = list(parts(model))
    part = rng.choice(everything)
    field = rng.choice([field for field, _ in part.ListFields()] * 8 + list(part.DESCRIPTOR.fields))
    content, peers = getattr(part, field.name), [peer for peer in everything if type(peer) is type(part)]
    like = getattr(rng.choice(peers), field.name)
    if rng.random() < 0.15:
        part.ClearField(field.name)
    elif isinstance(content, Message):
        content.MergeFromString(like.SerializeToString())
    elif field.is_repeated:
        pool = [*like] if field.message_type else [*like, some_value(field, rng)]
        at = rng.randint(0, len(content))
        del content[at : at + rng.randint(0, 1)]
        if pool and rng.random() < 0.7:
            content.insert(at, rng.choice(pool))
    else:
        setattr(part, field.name, rng.choice([like, some_value(field, rng)]))


def some_value(field, rng):
    if field.type == field.TYPE_STRING:
        return rng.choice(OPERATORS if field.name == "op_type" else WORDS)
    if field.type == field.TYPE_BYTES:
        return rng.randbytes(rng.choice([0, 1, 4, 8, 16]))
    return rng.choice([*NUMBERS, rng.randrange(30)])


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    with contextlib.suppress(DecodeError, ValueError, TypeError):
        if rng.random() < 0.8:
            mutate_field(model := onnx.ModelProto.FromString(data), rng)
            return model.SerializeToString()[:max_size]
    return atheris.Mutate(data, max_size)


def jobs(path):
    model = onnxgraft.load(path)
    yield lambda: inspect.command(path)
    yield lambda: [show(program) for program in [describe(model)] for show in (as_text, as_dot)]
    yield lambda: onnxgraft.expand(onnxgraft.compress(model)).to_proto()
    yield lambda: onnxgraft.optimize(model).to_proto()
    yield lambda: model.save(path.with_stem("output"), external_data=True)


def walk(path):
    def agree():
        proto = onnxgraft.load(path).to_proto()
        assert proto == onnxgraft.Model.from_proto(onnx.ModelProto.FromString(path.read_bytes())).to_proto()

    yield agree


class TooSlow(BaseException):
    pass


def too_slow(*_):
    raise TooSlow


def check(data, path, jobs=jobs):
    path.write_bytes(data)
    os.utime(path, (0, 0))  # loading waits for the time stamp of a new file to age
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
    try:
        with contextlib.suppress(onnxgraft.GraftError):
            for job in jobs(path):
                with contextlib.suppress(onnxgraft.GraftError):
                    job()
    except (Exception, TooSlow) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [frames[0], *(frame for frame in frames if "onnxgraft" in Path(frame.filename).parts)][-1]
        fault = path.with_stem(f"fault-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}")
        if not fault.exists():
            fault.write_bytes(data)
            fault.with_suffix(".log").write_text(traceback.format_exc(), "utf-8", "backslashreplace")
            print(f"FAULT {fault}", file=sys.stderr)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main():
    folder, mode = Path(sys.argv[1]), sys.argv[2]
    text = mode == "text"
    if not (corpus := folder / "corpus").exists():
        corpus.mkdir(parents=True)
        for index, model in enumerate(seeds()):
            data = onnx.printer.to_text(model).encode() if text else model.SerializeToString()
            (corpus / str(index)).write_bytes(data)
    loading.LARGE_BYTES = 8  # so that the walk of the wire format goes into small models too
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, too_slow)
    sys.stdout = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
    path = folder / ("input.onnxtxt" if text else "input.onnx")
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={folder}/", "-print_final_stats=1", *sys.argv[3:]]
    options = {"custom_mutator": mutate} if mode == "binary" else {}
    atheris.Setup(arguments, lambda data: check(data, path, walk if mode == "wire" else jobs), **options)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
