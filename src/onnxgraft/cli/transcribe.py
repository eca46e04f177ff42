"""`onnxgraft transcribe`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from onnxgraft.cli import console, options
from onnxgraft.cli.progress import Tally, now_and_then, progress_bar
from onnxgraft.errors import GraftError
from onnxgraft.feeds import tables
from onnxgraft.feeds.ivectors import Ivectors
from onnxgraft.jobs.running import transcripts
from onnxgraft.jobs.running.references import Reference
from onnxgraft.jobs.running.runner import Settings
from onnxgraft.jobs.running.transcribing import Transcriber
from onnxgraft.kaldi.decoding.setup import Request
from onnxgraft.kaldi.decoding.utterances import Utterance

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
    lines = Reference(reference) if reference else None
    truth = lines.by_key() if lines and not only_key else {}
    with console.working(f"Loading {model}", quiet=quiet) as say:
        request = Request(graph, transitions, beam, max_active, acoustic_scale, int8)
        settings = Settings(None, channel, threads, options.words(providers))
        transcriber = Transcriber(model, request, settings, now_and_then(say))
    if lines and only_key:
        truth = lines.of_one(only_key, transcriber.vocabulary())
    found, tally = dict[str, list[Utterance]](), Tally(quiet=quiet)
    for key, utterances in transcriber.recordings(sources, Ivectors(ivectors, allow_pipes), allow_pipes, tally.through):
        with contextlib.nullcontext() if only_key else tally.trying(key):
            if key in found:
                raise GraftError("an earlier recording has this key too")
            with console.working(f"Transcribing {key}", quiet=quiet) as say:
                heard = utterances(_progress(key, now_and_then(say)))
                found[key] = list(_echoed(heard, is_live=bool(only_key) and not output))
            if not only_key and not output:
                console.result(console.plain(transcripts.keyed_line(key, found[key])))
            tally.done += 1
    tally.summary(" ".join(sources))
    if output:
        transcripts.write(output, found, is_single=bool(only_key))
        if not quiet:
            console.result(
                f"Wrote {console.plain(output)}: {sum(map(len, map(transcripts.words_of, found.values()))):,} words."
            )
    if lines:
        errors, words = lines.errors_and_words(truth, found)
        console.result(f"Word error rate: {errors / words:.2%} ({errors:,} of {words:,} words)")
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


def _progress(key: str, say: Callable[[str], None]) -> Callable[[float], None]:
    return lambda share: say(f"{key} {progress_bar(share)}")


def _echoed(utterances: Iterator[Utterance], *, is_live: bool) -> Iterator[Utterance]:
    for utterance in utterances:
        if is_live:
            console.result(console.plain(utterance))
        yield utterance
