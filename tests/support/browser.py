"""Fixtures and helpers for tests in Chromium. Any error in the page fails a test. SCREENSHOTS=folder keeps pictures."""

import os
import re
import shutil

import pytest

from support.lab import jupyter_lab

# JupyterLab's own complaint about each widget of a notebook that is reopened without its kernel.
_FRONT_ENDS_OWN = "^Error: widget model not found"


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def page(browser, request):
    with browser.new_context(viewport={"width": 1240, "height": 1150}) as context:
        context.set_default_timeout(60_000)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.stack or error.message))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield page
    expected = "|".join([_FRONT_ENDS_OWN, *(each.args[0] for each in request.node.iter_markers("expects_errors"))])
    if errors := [each for each in errors if not re.search(expected, each)]:
        pytest.fail("\n".join(["Errors in the page:", *errors]))


@pytest.fixture(scope="module")
def url_for(tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as url_for:
        yield url_for


def keep(locator, name):
    if folder := os.environ.get("SCREENSHOTS"):
        locator.screenshot(path=f"{folder}/{name}.png")


def press(panel, label):
    """From its menu, if it is in one."""
    item = panel.page.locator(".cgi-items > button").filter(has_text=re.compile(f"^{re.escape(label)}$"))
    if (opener := panel.locator(".cgi-menu", has=item).locator(".cgi-opener")).count():
        if opener.get_attribute("aria-expanded") == "false":
            opener.click()
        panel.locator(item).click()
    else:
        panel.get_by_role("button", name=label, exact=True).click()


def banner(panel):
    return panel.evaluate("panel => getComputedStyle(panel, '::before').content")


def edit(page, index, text):
    script = "([at, text]) => jupyterapp.shell.currentWidget.content.widgets[at].model.sharedModel.setSource(text)"
    page.evaluate(script, [index, text])


def set_theme(lab, expect, name):
    lab.command("apputils:change-theme", theme=f"JupyterLab {name}")
    expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-light", str(name == "Light").lower())
    expect(lab.page.locator("#jupyterlab-splash")).to_have_count(0)


def paper_of(image):
    """How bright its corner is on screen."""
    script = """async (png) => {
        const bitmap = await createImageBitmap(new Blob([new Uint8Array(png)]));
        const context = new OffscreenCanvas(8, 8).getContext("2d");
        context.drawImage(bitmap, 0, 0);
        return context.getImageData(4, 4, 1, 1).data[1];
    }"""
    return image.page.evaluate(script, list(image.screenshot()))
