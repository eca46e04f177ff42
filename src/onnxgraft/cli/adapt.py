"""`onnxgraft adapt`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxgraft.cli import console, names, options, summary
from onnxgraft.errors import GraftError
from onnxgraft.feeds.arrays import read_npy
from onnxgraft.jobs.adapt import adapt


def _repeated(flag: str, form: str, text: str) -> Any:
    return typer.Option(flag, metavar=form, help=text, show_default=False)


def command(
    model: options.ModelPath,
    output: options.Output,
    rename: Annotated[
        list[str] | None, _repeated("--rename", "OLD=NEW", "Rename an input, an output or a dimension.")
    ] = None,
    types: Annotated[
        list[str] | None, _repeated("--type", "NAME=TYPE", "Give an input or output a type, such as int32.")
    ] = None,
    values: Annotated[
        list[str] | None,
        _repeated("--set", "NAME=VALUE", "Make an input a constant: a number, true, [1,2] or FILE.npy."),
    ] = None,
    channels_last: Annotated[
        list[str] | None, _repeated("--channels-last", "NAME", "Move its second axis last.")
    ] = None,
    channels_first: Annotated[
        list[str] | None, _repeated("--channels-first", "NAME", "Move its last axis second.")
    ] = None,
    dynamic_batch: Annotated[bool, typer.Option("--dynamic-batch", help="Let a fixed batch be any.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Compare in ONNX Runtime before writing.")] = False,
    feed: options.Feed = None,
    external_data: options.ExternalData = None,
    quiet: options.Quiet = False,
) -> None:
    """Change a model's inputs and outputs. Every flag uses the names of MODEL, and may be repeated.

    Example: onnxgraft adapt model.onnx -o web.onnx --type input_ids=int32 --dynamic-batch --check
    """
    texts = _pairs(values or [], "--set")
    options.spare_inputs(output, (Path(text) for text in texts.values() if _is_file(text)))
    constants = {name: _value(text) for name, text in texts.items()}
    source = options.open_model(model, quiet=quiet)
    known = names.with_commas(source)
    renamed, dtypes = _pairs(options.words(rename, known), "--rename"), _pairs(options.words(types, known), "--type")
    feeds = options.feeds(feed, output=output)
    with options.about(model), console.working(f"Adapting {model}", quiet=quiet):
        result = adapt(
            source,
            rename=renamed,
            types=dtypes,
            values=constants,
            channels_last=options.words(channels_last, known),
            channels_first=options.words(channels_first, known),
            dynamic_batch=dynamic_batch,
            check=check,
            feed=feeds,
        )
    size = options.write_model(result, output, external_data=external_data, quiet=quiet)
    if not quiet:
        console.result("Before:")
        summary.print_interface(source)
        console.result("After, and checked against it:" if check or feeds else "After:")
        summary.print_written(result, output, size)


def _pairs(given: list[str], flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given:
        name, sign, other = (part.strip() for part in text.partition("="))
        if not (name and sign):
            raise typer.BadParameter(f"{text!r} is not like NAME=VALUE", param_hint=flag)
        if found.setdefault(name, other) != other:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint=flag)
    return found


def _is_file(text: str) -> bool:
    return text.lower().endswith(".npy")


def _value(text: str) -> Any:
    if _is_file(text):
        return read_npy(text)
    try:
        return json.loads(f"[{text}]".lower() if "," in text and "[" not in text else text.lower())
    except ValueError:
        raise GraftError(f"{text!r} is no number, true, false, list of them or .npy file") from None
