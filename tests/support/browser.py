"""Debian's Chromium, driven by Playwright. No browser is downloaded, and this one calls nothing of its own accord."""

import asyncio
import json
import os
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from support.service import copy_of, force_release
from support.tiny import QUICK

import dcbm

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE_MS = 15_000
LAPTOP = {"width": 1366, "height": 768}
TABLET = {"width": 768, "height": 1024, "has_touch": True, "is_mobile": True}

needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_ANSWERS = """() => [
  document.querySelector("#labels [aria-pressed=true]")?.value ?? null,
  [
    ...[...document.querySelectorAll("#rows [aria-pressed=true]")].map((b) => [b.parentNode.ariaLabel, b.textContent]),
    ...[...document.querySelectorAll("#beyond-rows b")].map((b) => [b.previousSibling.textContent, b.textContent]),
  ],
]"""
_IS_ON_TOP = """(element) => {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  const corners = [[left + 9, top + 4], [right - 9, bottom - 4]];
  return corners.every(([x, y]) => element.contains(document.elementFromPoint(x, y)));
}"""


def obedient_copy(released, folder):
    """A copy of that workspace with tiny@3 in production, whose label is sure to follow a correction.

    tiny@4 lacks the concept `dot`.
    """
    path = copy_of(released, folder)
    settings = QUICK | {"epochs": 20, "implicit_dim": 0, "intervention_values": "strong", "rectifier": "newton"}
    dcbm.train("tiny", backbone=released.backbone, workspace=path, **settings)
    dcbm.train("tiny", backbone=released.backbone, workspace=path, keep_concepts="colour,bar", **QUICK)
    force_release(path, "tiny", 3)
    return path


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # Playwright adds --no-sandbox unless asked for the sandbox, which root cannot have.
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET, chromium_sandbox=os.geteuid() != 0)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser, url, width=1400, height=900, reviewer="A", **options):
    """The page at `url`. Leaving fails if a script threw, broke the policy, or called another site."""
    context = browser.new_context(viewport={"width": width, "height": height}, **options)
    context.set_default_timeout(PATIENCE_MS)
    page, faults = context.new_page(), []
    if reviewer:
        page.add_init_script(f"if (location.host) sessionStorage['dcbm.reviewer'] ??= {json.dumps(reviewer)}")
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda question: question.accept())
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith((url, "blob:", "data:", "about:")) or faults.append(sent.url))
    try:
        page.goto(url)
        yield page
        assert not faults, faults
    finally:
        context.close()


def pick(page, *files):
    """Choose files, each the bytes of an image or (name, bytes), as the button does."""
    named = [file if isinstance(file, tuple) else ("image.png", file) for file in files]
    page.locator("body:not(.working) main > :visible").wait_for()
    page.set_input_files("#file", [{"name": n, "mimeType": "application/octet-stream", "buffer": b} for n, b in named])


def choice(page, concept, word):
    """The button for one answer in the list of concepts."""
    group = page.locator("#rows").get_by_role("group", name=concept, exact=True)
    return group.get_by_role("button", name=word)


def row(page, concept):
    return page.locator("#rows li").filter(has=page.get_by_role("group", name=concept, exact=True))


def reach(page, part, across=0.5, down=0.5):
    """Presses a spot of `part` as a hand does: by touch if the screen has it, or else with a mouse that travels."""
    part.scroll_into_view_if_needed()
    box = part.bounding_box()
    x, y = box["x"] + across * box["width"], box["y"] + down * box["height"]
    if page.evaluate("navigator.maxTouchPoints"):
        page.touchscreen.tap(x, y)
    else:
        page.mouse.move(x, y, steps=12)
        page.mouse.click(x, y)
    settled(page)


def label_button(page, label):
    return page.locator("#labels button").filter(has=page.get_by_text(label, exact=True))


def settled(page):
    """Waits until the desk has an image and nothing is on its way."""
    page.locator("body:not(.working) #desk[aria-busy=false]").wait_for()


def press(page, button):
    """With the keyboard, since the page takes two quick clicks on one spot for a double click."""
    button.press("Enter")
    settled(page)


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)
        settled(page)


def opened(page, image):
    pick(page, image)
    settled(page)


def make_worklist(page, images, name="list", *options):
    """`options` are those of "everyone" and "blind" that are to be ticked."""
    pick(page, *[(f"{number}.png", image) for number, image in enumerate(images, 1)])
    page.fill("#set-name", name)
    for option in options:
        page.check(f"#set-{option}")
    page.press("#set-name", "Enter")
    at_position(page, 1)


def at_position(page, number):
    expect(page.locator("#position b")).to_have_text(re.compile(f"^{number} of"))
    settled(page)


def on_screen(page):
    """The label and the concepts that are shown as the expert's, in the tiny dataset's own spelling."""
    label, answers = page.evaluate(_ANSWERS)
    return label, {name.lower(): {"yes": True, "no": False}.get(word, word) for name, word in answers}


def in_sight(page, size, *parts):
    """In a window of that width and height, each part is whole, with nothing over it."""
    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    for part in parts:
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
        assert page.locator(part).evaluate(_IS_ON_TOP), (size, part)


def saved(page):
    expect(page.locator("#saved")).to_have_attribute("data-state", "saved")
    settled(page)


class Link:
    """Stands between the page and an application. `cut` breaks it before or after the next request of a kind."""

    def __init__(self, app):
        self._app = app
        self.mend()

    def cut(self, method, path_end, *, after_it_arrives):
        self._trigger = method, path_end, after_it_arrives

    def drop(self, path_end):
        """Requests to that path fail until it is mended, and all others pass."""
        self._dropped = (path_end,)

    def mend(self):
        self._trigger, self._dropped, self.is_cut = None, (), False

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http" or b"python-httpx" in dict(scope["headers"]).get(b"user-agent", b""):
            return await self._app(scope, receive, send)
        if self._trigger and scope["method"] == self._trigger[0] and scope["path"].endswith(self._trigger[1]):
            arrives, self._trigger, self.is_cut = self._trigger[2], None, True
            if arrives:
                await self._app(scope, receive, lambda _: asyncio.sleep(0))
        if not self.is_cut and not scope["path"].endswith(self._dropped):
            return await self._app(scope, receive, send)
        await send({"type": "http.response.start", "status": 502, "headers": []})
        return await send({"type": "http.response.body"})
