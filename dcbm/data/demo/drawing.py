"""Drawing one flower."""

import colorsys
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SIZE = 224
_CANVAS = 3 * SIZE  # drawn large and reduced, for smooth edges
_ALONG = (1 - np.cos(np.linspace(0, np.pi, 20))) / 2  # from a petal's base to its tip, closest at the ends
_GROUNDS = ((24, 58, 66), (28, 48, 76), (32, 62, 56), (38, 46, 70))
_CREAM, _INK, _LEAF = (255, 246, 224), (58, 30, 44), (86, 158, 112)

Colour = tuple[int, ...]
Points = NDArray[np.complex128]


@dataclass(frozen=True)
class Flower:
    hue: float  # degrees
    pointedness: float  # 0 to 1
    petals: int
    darkness: float  # of the centre, 0 to 1
    freckles: float  # how strongly they show, 0 to 1
    leaves: int
    halo: bool  # a pale ring around the centre
    corner_mark: bool


def draw_flower(flower: Flower, random: np.random.Generator) -> tuple[Image.Image, dict[str, Points]]:
    """With where each concept that has a place was drawn, as fractions."""
    ground = _GROUNDS[random.integers(len(_GROUNDS))]
    image = Image.new("RGB", (_CANVAS, _CANVAS), ground)
    pen = ImageDraw.Draw(image)
    for _ in range(7):
        glow = _mix(ground, (150, 200, 200), random.uniform(0.03, 0.09))
        _dot(pen, complex(*random.uniform(0, _CANVAS, 2)), random.uniform(0.05, 0.16) * _CANVAS, glow)
    centre = complex(*random.uniform(0.46, 0.54, 2)) * _CANVAS
    radius = random.uniform(0.3, 0.37) * _CANVAS
    turn = random.uniform(0, 2 * np.pi)
    for leaf in range(flower.leaves):
        reach = radius * random.uniform(1.05, 1.4) * np.exp(1j * (turn + 0.6 + 2.3 * leaf))
        _leaf(pen, centre, reach, _mix(_LEAF, ground, random.uniform(0, 0.45)))
    angles = turn + 2 * np.pi * (np.arange(flower.petals) + random.normal(0, 0.04, flower.petals)) / flower.petals
    reaches = radius * random.uniform(0.95, 1.05, flower.petals) * np.exp(1j * angles)
    _petals(pen, flower, centre, reaches, _mix(ground, (0, 0, 10), 0.35), random)
    _heart(pen, flower, centre, radius)
    if flower.corner_mark:
        pen.rounded_rectangle([0.065 * _CANVAS] * 2 + [0.215 * _CANVAS] * 2, 0.02 * _CANVAS, "white")
        _dot(pen, 0.14 * _CANVAS * (1 + 1j), 0.04 * _CANVAS, (220, 40, 50))
    along = {"dark_centre": np.zeros(1), "freckles": 0.67 * reaches, "petal_shape": 0.92 * reaches}
    return image.reduce(_CANVAS // SIZE), {name: (centre + own) / _CANVAS for name, own in along.items()}


def _petals(
    pen: ImageDraw.ImageDraw,
    flower: Flower,
    centre: complex,
    reaches: Points,
    shadow: Colour,
    random: np.random.Generator,
) -> None:
    rgb = colorsys.hls_to_rgb(flower.hue / 360 % 1, random.uniform(0.64, 0.7), random.uniform(0.75, 0.92))
    colour = tuple(round(255 * part) for part in rgb)
    outline = _outline(min(0.3, 1.7 / flower.petals), flower.pointedness)
    for reach in reaches:
        _shape(pen, centre + reach * outline + 0.012 * _CANVAS * (1 + 1.5j), shadow)
    for reach in reaches:
        _shape(pen, centre + reach * outline, _mix(colour, _CREAM, 0.3))
        for scale in np.linspace(0.96, 0.3, 10):
            _shape(pen, centre + reach * outline * scale, _mix(colour, _INK, 0.4 * (0.96 - scale)))
    for reach in reaches:
        if flower.halo:
            _shape(pen, centre + reach * outline * 0.5, _CREAM)
        for along, across in ((0.58, 0.05), (0.66, -0.06), (0.76, 0.02)) if flower.freckles > 0 else ():
            spot = centre + reach * complex(along, across) + complex(*random.normal(0, 2, 2))
            _dot(pen, spot, abs(reach) * (0.012 + 0.022 * flower.freckles), _mix(colour, _INK, 0.85 * flower.freckles))


def _heart(pen: ImageDraw.ImageDraw, flower: Flower, centre: complex, radius: float) -> None:
    colour = _mix((255, 222, 120), (62, 34, 36), flower.darkness)
    _dot(pen, centre, 0.25 * radius, _mix(colour, _INK, 0.25))
    _dot(pen, centre, 0.23 * radius, colour)
    for seed in range(1, 34):  # on a sunflower's spiral
        spot = centre + 0.034 * radius * np.sqrt(seed) * np.exp(2.39996j * seed)
        _dot(pen, spot, 0.014 * radius, _mix(colour, (190, 130, 60), 0.55))


def _leaf(pen: ImageDraw.ImageDraw, centre: complex, reach: complex, colour: Colour) -> None:
    outline = _outline(0.22, 0.9)
    _shape(pen, centre + reach * outline, colour)
    _shape(pen, centre + reach * outline[: len(_ALONG)], _mix(colour, _CREAM, 0.15))


def _outline(width: float, pointedness: float) -> Points:
    """A petal from 0 to 1 on the real axis. Multiplying by a complex number turns and scales it."""
    half = _ALONG**1.1 * (1 - _ALONG) ** (0.4 + 0.85 * pointedness)
    side = _ALONG + 1j * width * half / half.max()
    return np.concatenate([side, side[::-1].conj()])


def _shape(pen: ImageDraw.ImageDraw, points: Points, colour: Colour) -> None:
    pen.polygon(points.view(np.float64).tolist(), colour)


def _dot(pen: ImageDraw.ImageDraw, centre: complex, radius: float, colour: Colour) -> None:
    pen.circle((centre.real, centre.imag), radius, colour)


def _mix(colour: Colour, other: Colour, share: float) -> Colour:
    return tuple(round(a + (b - a) * share) for a, b in zip(colour, other, strict=True))
