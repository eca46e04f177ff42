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
_MOST_STEPS, _MOST_OUTPUT_BYTES = 64, 64e6
# How many other runs may come between two steps, as when a server has several streams.
_PATIENCE = 8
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


def _mark(array: Any) -> tuple[object, ...]:
    return array.dtype.str, array.shape, zlib.crc32(array.tobytes())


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
        self.folder, self.patience, self._steps, self._output_bytes = folder, _PATIENCE, 0, 0
        # By their marks: the outputs so far, as a step and a name. And the marks of the last step's inputs.
        self._outputs: dict[tuple[object, ...], tuple[int, str]] = {}
        self._inputs: dict[str, tuple[object, ...]] = {}

    def is_continued_by(self, inputs: Mapping[str, Any]) -> bool:
        last = {mark for mark, (step, _) in self._outputs.items() if step == self._steps - 1}
        forms = {mark[:2] for mark in last}
        return any((x.dtype.str, x.shape) in forms and _mark(x) in last for x in inputs.values())

    def add(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        marks = {name: _mark(array) for name, array in inputs.items()}
        carried = {name: self._outputs[mark] for name, mark in marks.items() if mark in self._outputs}
        same = [name for name, mark in marks.items() if name not in carried and self._inputs.get(name) == mark]
        new = {name: array for name, array in inputs.items() if name not in carried and name not in same}
        _write(self.folder / f"{self._steps:03}.npz", new, self._steps and {"carried": carried, "same": same})
        for name, array in outputs.items():
            # Zeros may be equal by chance. Integers are choices, in which a quantised model must not go its own way.
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.any():
                self._outputs[_mark(array)] = self._steps, name
                self._output_bytes += array.nbytes
        self._inputs, self._steps = marks, self._steps + 1
        is_full = self._steps == _MOST_STEPS or (self._steps > 2 and self._output_bytes > _MOST_OUTPUT_BYTES)
        self.patience = 0 if is_full else _PATIENCE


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
        for other in self._open:
            other.patience -= 1
        take = next((take for take in self._open if take.is_continued_by(inputs)), None) or self._new(inputs, rank)
        if take:
            with contextlib.suppress(FileNotFoundError):  # it has made way for another
                take.add(inputs, outputs)
        if any(take.patience <= 0 for take in self._open) or (take and take not in self._open):
            self._open = [other for other in dict.fromkeys([*self._open, take]) if other and other.patience > 0]
            self._prune()

    def _new(self, inputs: Mapping[str, Any], rank: int) -> _Take | None:
        entry = _Entry(_kind(inputs), rank, 1, sum(array.nbytes for array in inputs.values()))
        if entry not in _kept([*self._entries, entry]) or (folder := self._folder / entry.name).exists():
            return None
        folder.mkdir(exist_ok=True)
        return _Take(folder)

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
        self._folder = folder
        self._locks: dict[int, threading.Lock] = collections.defaultdict(threading.Lock)
        self._reels: dict[str, _Reel] = {}
        # With the types of its inputs. None once it has failed.
        self._sessions: weakref.WeakKeyDictionary[Any, tuple[_Reel, dict[str, str]] | None] = (
            weakref.WeakKeyDictionary()
        )

    def save(
        self, session: Any, inputs: Callable[[], Mapping[str, Any]], outputs: Callable[[], Mapping[str, Any]]
    ) -> None:
        """Whatever goes wrong, the program must go on."""
        with self._locks[os.getpid()]:  # a fork may inherit one that is held
            try:
                if session not in self._sessions:
                    self._sessions[session] = self._reel(session), {x.name: x.type for x in session.get_inputs()}
                if known := self._sessions[session]:
                    reel, kinds = known
                    reel.add({name: _as_array(x, kinds.get(name, "")) for name, x in inputs().items()}, outputs())
            except Exception as error:
                self._sessions[session] = None
                name = getattr(session, "_model_path", None) or "a model"
                with contextlib.suppress(OSError, ValueError):
                    print(f"warning: onnxgraft stops recording {name}: {error}", file=sys.stderr)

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


def watch(runtime: Any, folder: str | os.PathLike[str]) -> Callable[[], None]:
    """Records all sessions of the module `onnxruntime`, until the function that it returns is called."""
    recorder, undoing = _Recorder(Path(folder)), contextlib.ExitStack()
    # For each IOBinding: how to read its inputs, and the names of its outputs.
    bound: weakref.WeakKeyDictionary[Any, tuple[dict[str, Callable[[], Any]], dict[str, None]]]
    bound = weakref.WeakKeyDictionary()

    def after(kind: Any, method: str, note: Callable[..., None]) -> None:
        """`note` gets the result, the object, and the arguments in the order of the method's."""
        if original := getattr(kind, method, None):
            names = list(inspect.signature(original).parameters)

            @functools.wraps(original)
            def noting(*arguments: Any, **keywords: Any) -> Any:
                result = original(*arguments, **keywords)
                note(result, *arguments, *(keywords.get(name) for name in names[len(arguments) :]))
                return result

            setattr(kind, method, noting)
            undoing.callback(setattr, kind, method, original)

    def ran(results: Any, session: Any, names: Any, feed: Any, *_: Any) -> None:
        recorder.save(session, lambda: feed, lambda: _named(session, names, results or ()))

    def ran_bound(_: None, session: Any, binding: Any, *__: Any) -> None:
        if binding in bound:
            readers, names = bound[binding]
            recorder.save(
                session,
                lambda: {name: read() for name, read in readers.items()},
                lambda: _named(session, names, binding.get_outputs()),
            )

    def bound_value(_: None, binding: Any, name: str, value: Any) -> None:
        bound.setdefault(binding, ({}, {}))[0][name] = lambda: value

    def bound_address(_: None, binding: Any, name: str, *place: Any) -> None:
        bound.setdefault(binding, ({}, {}))[0][name] = functools.partial(_at_address, *place)

    def bound_output(_: None, binding: Any, name: str, *__: Any) -> None:
        bound.setdefault(binding, ({}, {}))[1][name] = None

    for method in ("run", "run_with_ort_values", "run_async"):
        after(runtime.InferenceSession, method, ran)
    after(runtime.InferenceSession, "run_with_iobinding", ran_bound)
    for method, note in (
        ("bind_cpu_input", bound_value),
        ("bind_ortvalue_input", bound_value),
        ("bind_input", bound_address),
        ("bind_output", bound_output),
        ("bind_ortvalue_output", bound_output),
    ):
        after(runtime.IOBinding, method, note)
    return undoing.close
