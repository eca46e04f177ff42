"""A chart of error against speed, as SVG."""

import math
from typing import NamedTuple

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 680, 380, 56, 660, 36, 330
COLOURS, ERRORS = ("#0969da", "#cf5a00"), (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


class Point(NamedTuple):
    model: str
    tool: str
    error: float
    speed: float


def error_against_speed(points):
    """A line joins the results for one model. The last tool's point bears its name."""
    fastest = math.ceil(max(point.speed for point in points) + 0.5)
    tools = list(dict.fromkeys(point.tool for point in points))

    def x(speed):
        return round(LEFT + (RIGHT - LEFT) * (speed - 0.5) / (fastest - 0.5))

    def y(error):
        return round(BOTTOM - (BOTTOM - TOP) * math.log(error / ERRORS[0], ERRORS[-1] / ERRORS[0]))

    def text(at_x, at_y, words, anchor="start", colour="#444"):
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    def line(places, colour):
        return f'<polyline points="{" ".join(f"{a},{b}" for a, b in places)}" fill="none" stroke="{colour}"/>'

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>', text(8, 20, "Error on unseen samples")]
    for error in ERRORS:
        parts += [
            line([(LEFT, y(error)), (RIGHT, y(error))], "#eee"),
            text(LEFT - 8, y(error) + 4, f"{error:.0%}", "end"),
        ]
    for speed in range(1, fastest + 1):
        parts += [line([(x(speed), TOP), (x(speed), BOTTOM)], "#eee"), text(x(speed), BOTTOM + 18, speed, "middle")]
    parts.append(text((LEFT + RIGHT) // 2, HEIGHT - 10, "Speed, as a multiple of the original's", "middle"))
    for model in dict.fromkeys(point.model for point in points):
        places = [(x(point.speed), y(point.error)) for point in points if point.model == model]
        parts += [line(places, "#bbb"), text(places[-1][0] + 9, places[-1][1] + 4, model)]
    for number, (tool, colour) in enumerate(zip(tools, COLOURS, strict=True)):
        parts.append(text(RIGHT - 220 + 110 * number, 20, f"● {tool}", colour=colour))
        own = (point for point in points if point.tool == tool)
        parts += [f'<circle cx="{x(point.speed)}" cy="{y(point.error)}" r="5" fill="{colour}"/>' for point in own]
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>'
    return "\n".join([head, *parts, "</svg>\n"])
