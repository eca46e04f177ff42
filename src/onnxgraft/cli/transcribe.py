"""`onnxgraft transcribe`."""

import contextlib
import functools
import io
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from onnxgraft.cli import console, options
from onnxgraft.cli.progress import Tally, now_and_then, progress_bar
from onnxgraft.errors import GraftError, GraftWarning
from onnxgraft.io.atomic import replacing
from onnxgraft.ir import Array
from onnxgraft.kaldi.decoding.setup import Request, set_up
from onnxgraft.kaldi.decoding.utterances import Decoder, Utterance
from onnxgraft.running import tables, transcripts
from onnxgraft.running.arrays import Ivectors
from onnxgraft.running.runner import Runner, Settings
from onnxgraft.running.streaming import runner_for

_SUFFIXES = (".txt", *transcripts.WITH_TIMES)


def command(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help="A Vosk folder, or a converted network with --graph and --transitions.",
            show_default=False,
        ),
    ],
    sources: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Sound files, or whatever else `run` takes.", show_default=False),
    ],
    output: Annotated[Path | None, options.output_option(f"A file to write: {', '.join(_SUFFIXES)}.")] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Lines of a key and its true words, for the word error rate.")
    ] = None,
    graph: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder of HCLG.fst and words.txt.")] = None,
    transitions: Annotated[Path | None, typer.Option(metavar="MDL", help="The final.mdl of that graph.")] = None,
    beam: Annotated[float | None, typer.Option(metavar="X", help="Wider is slower, and misses less.")] = None,
    max_active: Annotated[int | None, typer.Option(metavar="N", help="The most paths to keep.")] = None,
    acoustic_scale: Annotated[float | None, typer.Option(metavar="X", help="The weight of the scores.")] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Give a folder's network 8-bit weights.")] = False,
    ivectors: options.Ivectors = None,
    channel: options.Channel = None,
    threads: Annotated[int, typer.Option(min=1, metavar="N", help="For ONNX Runtime.")] = 1,
    providers: options.Providers = None,
    allow_pipes: options.AllowPipes = False,
    quiet: options.Quiet = False,
) -> None:
    """Turn sound into words, with a Vosk or Kaldi model.

    Example: onnxgraft transcribe vosk-model-folder hello.wav -o hello.srt
    """
    only_key = tables.key_of(sources[0]) if len(sources) == 1 and not tables.Specifier.parse(sources[0]) else None
    _check_files(sources, output, is_single=bool(only_key))
    if output:
        parts = (file for folder in (model, graph) if folder for file in (*folder.glob("*"), *folder.glob("*/*")))
        named = (file for source in sources for file in tables.files_behind(source))
        options.spare_inputs(output, (model, reference, transitions, *parts, *named))
    truth = transcripts.read_reference(reference, only_key) if reference else None
    with console.working(f"Loading {model}", quiet=quiet) as say:
        request = Request(graph, transitions, beam, max_active, acoustic_scale, int8)
        network, decoder = set_up(model, request, now_and_then(say))
        runner = runner_for(network, Settings(None, channel, threads, options.words(providers)))
    listener = _Listener(runner, decoder, Ivectors(ivectors, allow_pipes), allow_pipes)
    found, tally = dict[str, list[Utterance]](), Tally(quiet=quiet)
    for key, heard in listener.recordings(sources, tally):
        with contextlib.nullcontext() if only_key else tally.trying(key):
            if key in found:
                raise GraftError("an earlier recording has this key too")
            with console.working(f"Transcribing {key}", quiet=quiet) as say:
                found[key] = list(_echoed(heard(now_and_then(say)), is_live=bool(only_key) and not output))
            if not only_key and not output:
                console.result(console.plain(transcripts.keyed_line(key, found[key])))
            tally.done += 1
    tally.summary(" ".join(sources))
    if output:
        _write(output, found, is_single=bool(only_key))
        if not quiet:
            console.result(
                f"Wrote {console.plain(output)}: {sum(map(len, map(transcripts.words_of, found.values()))):,} words."
            )
    if reference and truth is not None:
        _print_error_rate(reference, truth, found)
    raise typer.Exit(1 if tally.failed else 0)


def _check_files(sources: list[str], output: Path | None, *, is_single: bool) -> None:
    """Before the graph is loaded, which can take minutes."""
    if output and output.suffix.lower() not in _SUFFIXES:
        raise typer.BadParameter(f"the file must end in {', '.join(_SUFFIXES)}", param_hint="--output")
    if output and output.suffix.lower() in transcripts.SUBTITLES and not is_single:
        raise GraftError("subtitles are for one recording: name one file, or write .json or .ctm")
    for source in sources:
        place = table.place if (table := tables.Specifier.parse(source)) else source
        if place != "-" and not place.endswith("|") and not Path(place).exists():
            raise GraftError(f"{place}: there is no such file")


# Takes a function that shows the progress, and gives the utterances of a recording as they end.
_Recording = Callable[[Callable[[str], None]], Iterator[Utterance]]


class _Listener:
    def __init__(self, runner: Runner, decoder: Decoder, ivectors: Ivectors, allow_pipes: bool) -> None:
        self._runner, self._decoder, self._ivectors, self._allow_pipes = runner, decoder, ivectors, allow_pipes

    def recordings(self, sources: list[str], tally: Tally) -> Iterator[tuple[str, _Recording]]:
        for source in sources:
            if table := tables.Specifier.parse(source):
                entries = tally.through(tables.entries(table, self._allow_pipes))
                yield from ((entry.key, functools.partial(self._entry, entry)) for entry in entries)
            elif Path(source).suffix.lower() in (".npy", ".npz"):
                yield tables.key_of(source), functools.partial(self._arrays, source)
            else:
                entry = tables.Entry(
                    tables.key_of(source), functools.partial(tables.content_of, source, self._allow_pipes)
                )
                yield entry.key, functools.partial(self._entry, entry)

    def _arrays(self, source: str, _: Callable[[str], None]) -> Iterator[Utterance]:
        return self._decoded(self._runner.file(source, self._ivectors.of(tables.key_of(source))).rows(), lambda: None)

    def _entry(self, entry: tables.Entry, say: Callable[[str], None]) -> Iterator[Utterance]:
        ivector = self._ivectors.of(entry.key)
        self._runner.require_inputs(by_name=False, has_ivectors=ivector is not None)
        with entry.open() as content:

            def report() -> None:
                if isinstance(content, io.BufferedReader | io.BufferedRandom) and content.seekable():
                    say(f"{entry.key} {progress_bar(content.tell() / max(os.fstat(content.fileno()).st_size, 1))}")

            yield from self._decoded(self._runner.rows(content, ivector), report)

    def _decoded(self, scores: Iterator[Array], report: Callable[[], None]) -> Iterator[Utterance]:
        self._decoder.reset()
        for rows in scores:
            yield from self._decoder.accept(np.asarray(rows, np.float32))
            report()
        yield from self._decoder.finish()


def _echoed(utterances: Iterator[Utterance], *, is_live: bool) -> Iterator[Utterance]:
    for utterance in utterances:
        if is_live:
            console.result(console.plain(utterance))
        yield utterance


def _write(output: Path, found: transcripts.Transcripts, *, is_single: bool) -> None:
    if (suffix := output.suffix.lower()) in transcripts.WITH_TIMES:
        lines = transcripts.WITH_TIMES[suffix](found)
    elif is_single:
        lines = (utterance.text for utterances in found.values() for utterance in utterances)
    else:
        lines = (transcripts.keyed_line(*item) for item in found.items())
    with replacing(output) as file:
        file.writelines(f"{line}\n".encode(errors="surrogateescape") for line in lines)


def _print_error_rate(path: Path, truth: dict[str, list[str]], found: transcripts.Transcripts) -> None:
    if missing := [key for key in found if key not in truth]:
        message = (
            f"{path} has no line for {len(missing):,} of the recordings, such as {missing[0]!r}: they do not count"
        )
        warnings.warn(message, GraftWarning, stacklevel=1)
    pairs = [(truth[key], [word.text for word in transcripts.words_of(found[key])]) for key in found if key in truth]
    if not (words := sum(len(expected) for expected, _ in pairs)):
        raise GraftError(f"{path}: it has no words for these recordings; each line is a key, a space and the words")
    errors = sum(transcripts.word_errors(*pair) for pair in pairs)
    console.result(f"Word error rate: {errors / words:.2%} ({errors:,} of {words:,} words)")
