"""`onnxgraft optimize`."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxgraft.cli import console, options, summary
from onnxgraft.jobs.folders.export import Export
from onnxgraft.jobs.tolerances import require_tolerances
from onnxgraft.model import Model, load
from onnxgraft.passes.optimizing import Options, optimized
from onnxgraft.passes.selection import CORE_WORK
from onnxgraft.rules import RULES

_MOST_ROWS = 15
_WORTH_STRIPPING, _LEAST_STRIPPED = 0.02, 1000


def _list_rules(asked: bool) -> None:
    if asked:
        rules = [(rule.name, rule.summary + (f" Off by default: {rule.off}" if rule.off else "")) for rule in RULES]
        console.table([*CORE_WORK.items(), *rules], "<<")
        raise typer.Exit


def _names(flag: str, text: str) -> object:
    return typer.Option(flag, metavar="RULE,...", help=text, show_default=False)


def command(
    model: options.ModelOrFolder,
    out: Annotated[str | None, typer.Argument(metavar="[OUT]", help="The same as -o OUT.", show_default=False)] = None,
    output: Annotated[str | None, options.FILE_OR_FOLDER] = None,
    opset: Annotated[int | None, typer.Option(metavar="N", help="Convert to this opset.")] = None,
    input_shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME:1,3,224,224", help="Fix an input's sizes; -1 leaves one open.")
    ] = None,
    dim: Annotated[list[str] | None, typer.Option(metavar="NAME=SIZE", help="Fix a named dimension.")] = None,
    trust_dim_names: Annotated[
        bool, typer.Option("--trust-dim-names", help="Take equal dimension names as equal sizes.")
    ] = False,
    freeze_defaults: Annotated[
        bool, typer.Option("--freeze-defaults", help="Make overridable initializers constants.")
    ] = False,
    keep_functions: Annotated[bool, typer.Option("--keep-functions", help="Do not inline local functions.")] = False,
    skip: Annotated[list[str] | None, _names("--skip", "Do not apply these rules; 'fold-*' is a pattern.")] = None,
    only: Annotated[list[str] | None, _names("--only", "Apply only these rules.")] = None,
    enable: Annotated[list[str] | None, _names("--enable", "Also apply these rules, which are off by default.")] = None,
    avoid: Annotated[
        list[str] | None, typer.Option(metavar="OP,...", help="Spell these operators out, or all of com.microsoft.")
    ] = None,
    strip: Annotated[bool, typer.Option("--strip", help="Remove doc strings and the metadata of nodes.")] = False,
    write_shapes: Annotated[bool, typer.Option("--write-shapes", help="Write the inferred shapes too.")] = False,
    list_rules: Annotated[
        bool, typer.Option("--list-rules", callback=_list_rules, is_eager=True, help="Name the rules, and stop.")
    ] = False,
    check: Annotated[bool, typer.Option("--check", help="Compare in ONNX Runtime before writing.")] = False,
    feed: options.Feed = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    external_data: options.ExternalData = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Simplify a model's graph, with the same inputs, outputs and results.

    Example: onnxgraft optimize model.onnx -o small.onnx --check
    """
    if (name := output or out) is None or (output and out):
        raise typer.BadParameter("name the file to write once, as -o OUT", param_hint="--output")
    target = options.output_for(model, name)
    require_tolerances(atol, rtol)
    shapes = dict(map(_parse_shape, input_shape or ()))
    export = Export(model, target, feed) if model.is_dir() else None
    source = next(iter(export.models.values())) if export else options.open_model(model, quiet=quiet)
    feeds = options.feeds(feed, output=target)
    asked = Options(
        opset=opset,
        input_shapes=shapes,
        dims=options.sizes(dim, source),
        trust_dim_names=trust_dim_names,
        freeze_defaults=freeze_defaults,
        keep_functions=keep_functions,
        skip=options.words(skip),
        only=None if only is None else options.words(only),
        enable=options.words(enable),
        avoid=options.words(avoid),
        strip=strip,
        write_shapes=write_shapes,
    )
    checked, unused = check or (feeds, atol, rtol) != (None,) * 3, [source]
    if export:
        from onnxgraft.jobs.folders.optimizing import Terms, optimized_models

        results = optimized_models(export, asked, Terms(feeds, atol, rtol) if checked else None)
        _whole_folder(export, target, results, external_data, checked=checked, as_json=as_json, quiet=quiet)
        return
    before, bytes_before = summary.running_counts(source), summary.bytes_on_disk(model, source)
    with options.about(model), console.working(f"Optimising {model}", quiet=quiet):
        # Nothing else needs the loaded model, so it is not copied. A second attempt loads it again.
        result = optimized(lambda: unused.pop() if unused else load(model), asked)
        if checked:
            from onnxgraft.jobs.checking_optimized import Terms, require_same  # most runs are quicker without

            require_same(lambda: load(model), result, asked, Terms(feeds, atol, rtol))
    bytes_after = options.write_model(result, target, external_data=external_data, quiet=quiet)
    after = summary.running_counts(result)
    if as_json:
        figures = {"before": _figures(before, bytes_before), "after": _figures(after, bytes_after)}
        console.result_json({"output": str(target), **figures, "checked": checked})
    elif not quiet:
        totals = [
            ("Nodes", before.total(), after.total()),
            ("Size", console.in_bytes(bytes_before), console.in_bytes(bytes_after)),
        ]
        console.table([("", "before", "after"), *_changed(before, after), *totals], "<>>")
        console.result(f"Wrote {console.plain(target)}" + ("; its outputs match the original's." if checked else "."))
        notes = sum(len(text) for node in result.walk() for text in node.notes)
        if notes > max(bytes_after * _WORTH_STRIPPING, _LEAST_STRIPPED):
            console.result(
                f"Its nodes carry {console.in_bytes(notes)} of notes, such as stack traces; --strip removes them."
            )


def _figures(operators: Counter[str], size: int) -> dict[str, Any]:
    return {"nodes": operators.total(), "bytes": size, "operators": operators}


def _whole_folder(
    export: Export,
    output: Path,
    results: Iterator[tuple[Path, Model]],
    external_data: bool | None,
    *,
    checked: bool,
    as_json: bool,
    quiet: bool,
) -> None:
    figures = {}
    with console.working(f"Optimising {export.folder}", quiet=quiet), export.writing(external_data) as write:
        for file, result in results:
            source = export.models[file]
            figures[file.as_posix()] = {
                "before": _figures(summary.running_counts(source), summary.bytes_on_disk(export.folder / file, source)),
                "after": _figures(summary.running_counts(result), write(file, result)),
            }
    if as_json:
        console.result_json({"output": str(output), "models": figures, "checked": checked})
    elif not quiet:
        rows = [
            (file, *(side["nodes"] for side in sides.values()), *(console.in_bytes(x["bytes"]) for x in sides.values()))
            for file, sides in figures.items()
        ]
        console.table([("Model", "Nodes before", "after", "Size before", "after"), *rows], "<>>>>")
        if checked:
            console.result("Their outputs match the originals'.")
        summary.print_folder_written(export, output)


def _changed(before: Counter[str], after: Counter[str]) -> list[tuple[str, int, int]]:
    ops = sorted(before | after, key=lambda op: (-abs(before[op] - after[op]), op))
    # A new operator is never hidden, as some runtime may lack it.
    shown = [op for rank, op in enumerate(ops) if before[op] != after[op] and (rank < _MOST_ROWS or not before[op])]
    rows = [(op, before[op], after[op]) for op in shown]
    if rest := [op for op in ops if op not in shown]:
        rows.append(("(others)", sum(before[op] for op in rest), sum(after[op] for op in rest)))
    return rows if shown else []


def _parse_shape(text: str) -> tuple[str, list[int]]:
    if not (match := re.fullmatch(r"(.+):\s*((?:-?\d+\s*[,x]?\s*)*+)", text)):
        raise typer.BadParameter(f"{text!r} is not like image:1,3,224,224", param_hint="--input-shape")
    return match[1], [int(size) for size in re.findall(r"-?\d+", match[2])]
