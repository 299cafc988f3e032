"""Debian's Chromium, driven by Playwright. No browser is downloaded, and this one calls nothing of its own accord."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from support.service import copy_of, force_release
from support.tiny import QUICK

import dcbm

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE_MS = 90_000

needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def obedient_copy(released, folder):
    """A copy of that workspace with tiny@3 in production, whose label is sure to follow a correction."""
    path = copy_of(released, folder)
    settings = QUICK | {"epochs": 20, "implicit_dim": 0, "intervention_values": "strong", "rectifier": "newton"}
    dcbm.train("tiny", backbone=released.backbone, workspace=path, **settings)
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
def visit(browser, url, width=1400, height=900, **options):
    """The page at `url`. Leaving fails if a script threw, broke the policy, or called another site."""
    context = browser.new_context(viewport={"width": width, "height": height}, **options)
    context.set_default_timeout(PATIENCE_MS)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith((url, "blob:", "data:")) or faults.append(sent.url))
    try:
        page.goto(url)
        yield page
        assert not faults
    finally:
        context.close()


def pick(page, *files):
    """Choose files, each the bytes of an image or (name, bytes), as the button does."""
    named = [file if isinstance(file, tuple) else ("image.png", file) for file in files]
    page.locator("#model option").first.wait_for(state="attached")
    page.set_input_files("#file", [{"name": n, "mimeType": "application/octet-stream", "buffer": b} for n, b in named])


def choice(page, concept, word):
    """The button for one answer in the list of concepts."""
    group = page.locator("#rows").get_by_role("group", name=concept, exact=True)
    return group.get_by_role("button", name=word)


def label_button(page, label):
    return page.locator("#labels").get_by_role("button", name=label, exact=True)


def settled(page):
    expect(page.locator("#desk")).to_be_visible()
    expect(page.locator("#desk")).to_have_attribute("aria-busy", "false")
