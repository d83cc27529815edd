"""The page at `/`, in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from hoplane_client import Client
from tests.support import HOSTILE, TEXT_KEY, needs


@pytest.fixture
def page():
    """It fails the test if the page errs or asks another host."""
    needs(chromium := shutil.which("chromium"), "chromium is not installed")
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page = browser.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        page.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))
        yield page
        browser.close()
    assert not faults


def test_it_shows_the_frontier_the_tiers_and_live_traffic(page, url, engine):
    page.goto(url)
    expect(page.locator("#frontier circle")).to_have_count(len(engine.variants))
    expect(page.locator("#tiers tr")).to_have_count(6)
    page.get_by_label("Nodes").fill("17, 42")
    page.get_by_label("Tolerance").select_option("fast")
    page.get_by_role("button", name="Predict").click()
    variant = page.locator("#answer .note").inner_text().partition(",")[0]
    labels = engine.predict([17, 42], variant).labels
    expect(page.locator("#answer td")).to_have_text(["17", str(labels[0]), "42", str(labels[1])])
    with Client(url, model="shop") as client:
        for _ in range(20):
            client.predict([1], variant="sage-2x-fp32")
    rate = page.locator("#variants tr", has_text="sage-2x-fp32").locator("td").nth(8)
    expect(rate).to_have_text(re.compile("[1-9]"))


def test_it_asks_for_a_key_and_shows_users_text_as_text(page, text_url):
    page.goto(text_url)
    for key in ("a-wrong-key", TEXT_KEY):
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Open").click()
        if key != TEXT_KEY:
            expect(page.get_by_role("alert")).to_contain_text("not known")
    expect(page.get_by_label("API key")).to_be_hidden()
    page.get_by_label("Nodes").fill(", ".join(HOSTILE))
    page.get_by_role("button", name="Predict").click()
    with Client(text_url, model="words", api_key=TEXT_KEY) as client:
        labels = client.predict(HOSTILE).labels
    expect(page.locator("#answer td")).to_have_text(
        [t for row in zip(HOSTILE, labels, strict=True) for t in row]
    )
    page.get_by_label("Nodes").fill("<b>nobody</b>")
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#answer")).to_contain_text("'<b>nobody</b>' is not in this graph")
    assert page.evaluate("window.ran") is None
