"""Charts of an error against speed or size, as SVG."""

import math
from typing import NamedTuple

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 680, 380, 56, 660, 36, 330
COLOURS = ("#0969da", "#cf5a00", "#1a7f37")


class Point(NamedTuple):
    name: str
    tool: str
    error: float
    # Its speed, or its size.
    across: float


def error_against_speed(points):
    """A line joins the results for one model. The last tool's point bears its name."""
    fastest = math.ceil(max(point.across for point in points) + 0.5)
    errors = {error: f"{error:.0%}" for error in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)}
    lines = _grouped(points, lambda point: point.name)
    titles = "Error on unseen samples", "Speed, as a multiple of the original's"
    return _chart(points, lines, [line[-1] for line in lines], titles, errors, (0.5, *range(1, fastest + 1)))


def divergence_against_size(points):
    """A line joins the results of one tool."""
    sizes = [point.across for point in points]
    ticks = range(int(min(sizes) // 20) * 20 - 10, int(max(sizes)) + 40, 10)
    errors = {error: f"{error:g}" for error in (0.0005, 0.002, 0.01, 0.05, 0.2, 0.5)}
    lines = _grouped(sorted(points, key=lambda point: point.across), lambda point: point.tool)
    return _chart(points, lines, points, ("KL divergence from the float model", "MB"), errors, (ticks[0], *ticks[1::2]))


def _grouped(points, key):
    return [[point for point in points if key(point) == name] for name in dict.fromkeys(map(key, points))]


def _chart(points, lines, named, titles, errors, across):
    """`errors` label a logarithmic axis. The other starts at the first of `across`, and the rest label it."""

    def x(number):
        return round(LEFT + (RIGHT - LEFT) * (number - across[0]) / (across[-1] - across[0]))

    def y(error):
        return round(BOTTOM - (BOTTOM - TOP) * math.log(error / min(errors), max(errors) / min(errors)))

    def text(at_x, at_y, words, anchor="start", colour="#444"):
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    def line(places, colour):
        return f'<polyline points="{" ".join(f"{a},{b}" for a, b in places)}" fill="none" stroke="{colour}"/>'

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>', text(8, 20, titles[0])]
    for error, label in errors.items():
        parts += [line([(LEFT, y(error)), (RIGHT, y(error))], "#eee"), text(LEFT - 8, y(error) + 4, label, "end")]
    for number in across[1:]:
        parts += [line([(x(number), TOP), (x(number), BOTTOM)], "#eee"), text(x(number), BOTTOM + 18, number, "middle")]
    parts.append(text((LEFT + RIGHT) // 2, HEIGHT - 10, titles[1], "middle"))
    parts += [line([(x(point.across), y(point.error)) for point in joined], "#bbb") for joined in lines]
    parts += [text(x(point.across) + 9, y(point.error) + 4, point.name) for point in named if point.name]
    tools = _grouped(points, lambda point: point.tool)
    for number, (own, colour) in enumerate(zip(tools, COLOURS, strict=False)):
        width = sum(8 * len(later[0].tool) + 24 for later in tools[number:])
        parts.append(text(RIGHT - width, 20, f"● {own[0].tool}", colour=colour))
        parts += [f'<circle cx="{x(point.across)}" cy="{y(point.error)}" r="5" fill="{colour}"/>' for point in own]
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>'
    return "\n".join([head, *parts, "</svg>\n"])
