"""Saves a bounded sample of the inputs that this process gives to ONNX Runtime.

It runs in the user's Python, which may be older and lack onnxgraft, so it imports nothing of ours.

Version 1 of the format. Each model has a folder with `recording.json`, and in it a folder `KIND-RANK` for each take:
some consecutive runs that hand a state on, or a single run. `000.npz` has the inputs of the first. A later step's file
has only the inputs that are new. Its zip comment is JSON: `carried` maps an input to the step and the output that it
is, and `same` lists those that are as in the step before.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import hashlib
import inspect
import io
import json
import os
import re
import shutil
import sys
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

VERSION, DESCRIPTION, TAKE = 1, "recording.json", re.compile(r"([0-9a-f]{8})-([0-9]{9})")
# For each model.
_LEAST_TAKES, _MOST_TAKES, _MOST_STEPS_IN_ALL, _MOST_BYTES = 8, 64, 2048, 64e6
# For each take. All its outputs wait on disk while a model is judged.
MOST_STEPS, _MOST_OUTPUT_BYTES = 256, 64e6
_STEPS_BETWEEN_PRUNINGS = 32
_PROBES, _PROBE_BYTES = 64, 1 << 14


def evenly(number: float) -> float:
    """Of any first so many numbers, those for which this is smallest are spread evenly, and with no one stride."""
    return number * 0.6180339887498949 % 1


def fingerprint(model: Path | bytes) -> str:
    """Of pieces from all over the file, so that a large one costs no time."""
    with io.BytesIO(model) if isinstance(model, bytes) else model.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for start in range(0, size, max(size // _PROBES, _PROBE_BYTES)):
            file.seek(start)
            digest.update(file.read(_PROBE_BYTES))
    return digest.hexdigest()


class _Entry(NamedTuple):
    kind: str
    rank: int
    steps: int
    size: int

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.rank:09}"


def _kept(entries: Iterable[_Entry]) -> list[_Entry]:
    """The kinds take turns, so that a rare one stays."""
    turns: collections.Counter[str] = collections.Counter()
    ordered = []
    for entry in sorted(entries, key=lambda entry: entry.rank):
        turns[entry.kind] += 1
        ordered.append((turns[entry.kind], entry.rank, entry))
    kept: list[_Entry] = []
    steps = size = 0
    for *_, entry in sorted(ordered)[:_MOST_TAKES]:
        steps, size = steps + entry.steps, size + entry.size
        if len(kept) >= _LEAST_TAKES and (steps > _MOST_STEPS_IN_ALL or size > _MOST_BYTES):
            break
        kept.append(entry)
    return kept


def _kind(inputs: Mapping[str, Any]) -> str:
    """Runs are of one kind if their sizes and their switches are within a factor of two."""
    traits = []
    for name, array in sorted(inputs.items()):
        is_switch = array.size == 1 and array.ndim < 2 and array.dtype.kind in "biu"
        traits.append((name, [int(number).bit_length() for number in (array.ravel() if is_switch else array.shape)]))
    return f"{zlib.crc32(repr(traits).encode()):08x}"


class _Mark(NamedTuple):
    """Equal arrays have the same."""

    form: object
    checksum: int


def _mark(array: Any) -> _Mark:
    return _Mark((array.dtype, array.shape), zlib.crc32(array.tobytes()))


def _write(path: Path, data: Mapping[str, Any], comment: object = None) -> None:
    partial = path.with_suffix(".tmp")
    with zipfile.ZipFile(partial, "w") as archive:
        archive.comment = json.dumps(comment).encode() if comment else b""
        for name, array in data.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    partial.replace(path)


class _Take:
    """Each step is written at once, so that nothing is lost however the program ends."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.steps, self._output_bytes = folder, 0, 0
        # The marks of the last step's outputs. Inputs that have one of them continue the take.
        self.awaited: set[_Mark] = set()
        self._outputs: dict[_Mark, tuple[int, str]] = {}
        self._inputs: dict[str, _Mark] = {}

    def add(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        marks = {name: _mark(array) for name, array in inputs.items()}
        same = [name for name, mark in marks.items() if self._inputs.get(name) == mark]
        carried = {name: self._outputs[x] for name, x in marks.items() if x in self._outputs and name not in same}
        new = {name: array for name, array in inputs.items() if name not in carried and name not in same}
        _write(self.folder / f"{self.steps:03}.npz", new, self.steps and {"carried": carried, "same": same})
        # Zeros may be equal by chance. Integers are choices, in which a quantised model must not go its own way.
        floats = {
            name: x for name, x in outputs.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.any()
        }
        given = {_mark(array): (self.steps, name) for name, array in floats.items()}
        self._outputs.update(given)
        self._output_bytes += sum(array.nbytes for array in floats.values())
        self._inputs, self.steps = {name: marks[name] for name in marks if name not in carried}, self.steps + 1
        is_full = self.steps == MOST_STEPS or (self.steps > 2 and self._output_bytes > _MOST_OUTPUT_BYTES)
        self.awaited = set() if is_full else set(given)


class _Reel:
    """The takes of one model. Its folder is the truth about them, since other processes may write there too."""

    def __init__(self, folder: Path, description: Mapping[str, Any]) -> None:
        self._folder, self._description, self._process, self._runs = folder, description, 0, 0
        self._open: list[_Take] = []
        self._entries: list[_Entry] = []

    def _start(self) -> None:
        """Only the very first process has the very first ranks."""
        is_first = not self._process and not self._folder.exists()
        self._process, self._open = os.getpid(), []
        self._runs = 0 if is_first else int.from_bytes(os.urandom(3), "big")
        self._folder.mkdir(parents=True, exist_ok=True)
        (partial := self._folder / f"{self._process}.tmp").write_text(json.dumps(self._description), "utf-8")
        partial.replace(self._folder / DESCRIPTION)
        self._prune()

    def add(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        if self._process != os.getpid():
            self._start()
        rank, self._runs = int(evenly(self._runs) * 1e9), self._runs + 1
        if take := self._continued(inputs) or self._new(inputs, rank):
            with contextlib.suppress(FileNotFoundError):  # another process has made way for its own
                take.add(inputs, outputs)
            if take.steps % _STEPS_BETWEEN_PRUNINGS == 1 or not take.awaited:
                self._prune()

    def _continued(self, inputs: Mapping[str, Any]) -> _Take | None:
        """Any number of other runs may come between two steps, as when a server has many streams."""
        forms = {mark.form for take in self._open for mark in take.awaited}
        marks = {_mark(x) for x in inputs.values() if (x.dtype, x.shape) in forms}
        return next((take for take in reversed(self._open) if not marks.isdisjoint(take.awaited)), None)

    def _new(self, inputs: Mapping[str, Any], rank: int) -> _Take | None:
        entry = _Entry(_kind(inputs), rank, 1, sum(array.nbytes for array in inputs.values()))
        if entry not in _kept([*self._entries, entry]) or (folder := self._folder / entry.name).exists():
            return None
        folder.mkdir(exist_ok=True)
        self._open.append(_Take(folder))
        return self._open[-1]

    def _prune(self) -> None:
        entries = []
        for folder in self._folder.iterdir():
            if name := TAKE.fullmatch(folder.name):
                with contextlib.suppress(FileNotFoundError), os.scandir(folder) as files:
                    sizes = [file.stat().st_size for file in files]
                    entries.append(_Entry(name[1], int(name[2]), len(sizes), sum(sizes)))
        self._entries = _kept(entries)
        for entry in set(entries).difference(self._entries):
            shutil.rmtree(self._folder / entry.name, ignore_errors=True)
        self._open = [take for take in self._open if take.awaited and take.folder.exists()]


def _described(session: Any) -> dict[str, Any]:
    path, data = getattr(session, "_model_path", None), getattr(session, "_model_bytes", None)
    digest = None
    with contextlib.suppress(OSError):  # it may be gone by now
        digest = fingerprint(Path(path) if path else data or b"")
    return {
        "version": VERSION,
        "path": path and str(Path(path).parent.resolve() / Path(path).name),
        "fingerprint": digest,
        "inputs": [value.name for value in session.get_inputs()],
        "outputs": [value.name for value in session.get_outputs()],
    }


def _as_array(data: Any, kind: str = "") -> Any:
    """`kind` is the runtime's name for the input's type, which a list does not tell."""
    if kind and not kind.startswith("tensor("):
        raise TypeError(f"an input is {kind}, and only tensors can be saved")
    element = kind[len("tensor(") : -1]
    if isinstance(data, list) and element != "string":
        return np.array(data, "float32" if element == "float" else element or None)
    array = np.asarray(data.numpy() if hasattr(data, "numpy") else data)
    return array.astype(str) if array.dtype == object else array


class _Recorder:
    def __init__(self, folder: Path) -> None:
        self._folder, self.is_on, self.has_saved = folder, True, False
        self._locks: dict[int, threading.Lock] = collections.defaultdict(threading.Lock)
        self._reels: dict[str, _Reel] = {}
        # With the types of its inputs. None once it has failed.
        self._sessions: weakref.WeakKeyDictionary[Any, tuple[_Reel, dict[str, str]] | None]
        self._sessions = weakref.WeakKeyDictionary()

    def aside(self, session: Any, work: Callable[[], object] = dict) -> None:
        """Whatever goes wrong, the program must go on. In a thread, so that what its own signals raise reaches it."""

        def guarded() -> None:
            with self._locks[os.getpid()]:  # a fork may inherit one that is held
                try:
                    if session not in self._sessions:
                        self._sessions[session] = self._reel(session), {x.name: x.type for x in session.get_inputs()}
                    if self._sessions[session]:
                        work()
                except Exception as error:
                    self._sessions[session] = None
                    name = getattr(session, "_model_path", None) or "a model"
                    with contextlib.suppress(OSError, ValueError):
                        print(f"warning: onnxgraft stops recording {name}: {error}", file=sys.stderr)

        thread = threading.Thread(target=guarded)
        with contextlib.suppress(RuntimeError):  # Python starts none while it exits
            thread.start()
        if thread.ident:
            thread.join()

    def save(self, session: Any, inputs: Mapping[str, Any], outputs: Callable[[], Mapping[str, Any]]) -> None:
        def work() -> None:
            if (known := self._sessions[session]) and inputs.keys() >= known[1].keys():  # else it was bound before
                known[0].add({name: _as_array(x, known[1].get(name, "")) for name, x in inputs.items()}, outputs())
                self.has_saved = True

        self.aside(session, work)

    def _reel(self, session: Any) -> _Reel:
        description = _described(session)
        stem = re.sub(r"[^\w-]", "_", Path(description["path"] or "model").stem)[:60]
        name = f"{stem}-{hashlib.sha256(json.dumps(description).encode()).hexdigest()[:8]}"
        return self._reels.setdefault(name, _Reel(self._folder / name, description))


def _named(session: Any, names: Iterable[str] | None, results: Iterable[Any]) -> dict[str, Any]:
    pairs = zip(names or [value.name for value in session.get_outputs()], results)
    return {name: x.numpy() if hasattr(x, "is_tensor") and x.is_tensor() else x for name, x in pairs}


def _at_address(device_type: str, device_id: int, element_type: Any, shape: Iterable[int], buffer_ptr: int) -> Any:
    if device_type != "cpu":
        raise TypeError(f"an input is bound to the memory of {device_type}")
    size = int(np.prod(shape := tuple(shape))) * np.dtype(element_type).itemsize
    return np.frombuffer(ctypes.string_at(buffer_ptr, size) if size else b"", element_type).reshape(shape)


class _Binding:
    """What is bound to an IOBinding: how to read each input, and the names of the outputs in order."""

    def __init__(self) -> None:
        self.readers: dict[str, Callable[[], Any]] = {}
        self.outputs: dict[str, None] = {}

    def copied_inputs(self) -> dict[str, Any]:
        """A run may write an output over an input."""
        return {name: _as_array(read()).copy() for name, read in self.readers.items()}


def watch(runtime: Any, folder: str | os.PathLike[str]) -> Callable[[], bool]:
    """Records all sessions of the module `onnxruntime`. The function that it returns stops, and says if any ran."""
    recorder, undoing = _Recorder(Path(folder)), contextlib.ExitStack()
    bindings: weakref.WeakKeyDictionary[Any, _Binding] = weakref.WeakKeyDictionary()

    def around(kind: Any, *methods: str) -> Callable[[Callable[..., Any]], None]:
        """The function that it decorates gets the call to make, and then its arguments in order."""

        def wrapped(original: Any, function: Callable[..., Any]) -> Callable[..., Any]:
            names = list(inspect.signature(original).parameters)

            @functools.wraps(original)
            def method(*arguments: Any, **keywords: Any) -> Any:
                call = functools.partial(original, *arguments, **keywords)
                if not recorder.is_on:
                    return call()
                return function(call, *arguments, *map(keywords.get, names[len(arguments) :]))

            return method

        def restore(name: str, ours: Any) -> None:
            if getattr(kind, name) is ours:  # else a later recording still calls it
                setattr(kind, name, ours.__wrapped__)

        def install(function: Callable[..., Any]) -> None:
            for name in (name for name in methods if hasattr(kind, name)):
                setattr(kind, name, ours := wrapped(getattr(kind, name), function))
                undoing.callback(restore, name, ours)

        return install

    @around(runtime.InferenceSession, "__init__")
    def load(call: Callable[[], Any], session: Any, *_: Any) -> None:
        call()
        recorder.aside(session)  # while its path still leads to it

    @around(runtime.InferenceSession, "run", "run_with_ort_values", "run_async")
    def run(call: Callable[[], Any], session: Any, names: Any, feed: Any, *_: Any) -> Any:
        results = call()
        recorder.save(session, feed, lambda: _named(session, names, results or ()))
        return results

    @around(runtime.InferenceSession, "run_with_iobinding")
    def run_bound(call: Callable[[], Any], session: Any, binding: Any, *_: Any) -> None:
        bound = bindings[binding] if binding in bindings else _Binding()
        inputs: dict[str, Any] = {}
        recorder.aside(session, lambda: inputs.update(bound.copied_inputs()))
        call()
        recorder.save(session, inputs, lambda: _named(session, bound.outputs, binding.get_outputs()))

    @around(runtime.IOBinding, "bind_cpu_input", "bind_ortvalue_input")
    def bind_value(call: Callable[[], Any], binding: Any, name: str, value: Any) -> None:
        call()
        bindings.setdefault(binding, _Binding()).readers[name] = lambda: value

    @around(runtime.IOBinding, "bind_input")
    def bind_address(call: Callable[[], Any], binding: Any, name: str, *place: Any) -> None:
        call()
        bindings.setdefault(binding, _Binding()).readers[name] = functools.partial(_at_address, *place)

    @around(runtime.IOBinding, "bind_output", "bind_ortvalue_output")
    def bind_output(call: Callable[[], Any], binding: Any, name: str, *_: Any) -> None:
        call()
        bindings.setdefault(binding, _Binding()).outputs[name] = None

    @around(runtime.IOBinding, "clear_binding_inputs")
    def clear_inputs(call: Callable[[], Any], binding: Any) -> None:
        call()
        bindings.setdefault(binding, _Binding()).readers.clear()

    @around(runtime.IOBinding, "clear_binding_outputs")
    def clear_outputs(call: Callable[[], Any], binding: Any) -> None:
        call()
        bindings.setdefault(binding, _Binding()).outputs.clear()

    def stop() -> bool:
        recorder.is_on = False
        undoing.close()
        return recorder.has_saved

    return stop
