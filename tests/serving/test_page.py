"""The page at /, in Chromium."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from agr_jax.inference.explainer import Explainer
from agr_jax.inference.fitting import with_typicalities
from tests.inference.stand_ins import POLARITY, word_scorer
from tests.report.test_browser import CHROMIUM

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed (apt-get install chromium)")

FOOD = {"tasty": 3, "pricey": -2}
EXPLAINER = with_typicalities(Explainer.of(word_scorer(FOOD), [POLARITY]), np.linspace(0.5, 5, 99))


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=120_000)
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def opened(browser, serve):
    with browser.new_page(viewport={"width": 360, "height": 700}) as page:
        yield lambda *how: page.goto(str(serve(*how).base_url)) and page


def test_by_keyboard_at_a_phones_width(opened):
    page, text = opened(EXPLAINER), f"tasty 🍜🍜🍜🍜 <img src=x onerror=alert(1)> {'m' * 80} . pricey"
    page.locator("#text").fill(text)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#verdict")).to_have_text("positive (0.73). Next: negative (0.27).")
    assert page.locator("#words").text_content() == text and not page.locator("img").count()
    assert page.locator("#words .against").all_text_contents() == ["pricey"]
    assert page.locator("#words .for").first.text_content() == "tasty"
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#changed")).to_contain_text("Without that word: negative (0.88)")
    for key in ("End", "Space"):
        page.keyboard.press(key)
    expect(page.locator("#changed")).to_contain_text(
        "those 2 words: negative (0.50). Next: positive (0.50). The model abstains"
    )
    page.locator("#class").select_option("negative")
    expect(page.locator("#words .for").last).to_have_text("pricey")


def test_with_a_token_a_query_and_several_targets(opened):
    targets = [POLARITY._replace(name=name) for name in ("food", "<i>staff")]
    page = opened(replace(Explainer.of(word_scorer(FOOD, {"rude": -3}), targets), paired=True), "secret")
    page.locator("#text").fill("tasty but rude")
    page.locator("#token").fill("secret")
    page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_contain_text("positive (0.95)")
    expect(page.locator("#query")).to_be_visible()
    page.locator("#target").select_option("<i>staff")
    expect(page.locator("#verdict")).to_contain_text("negative (0.95)")
    page.get_by_role("button", name="rude").click()
    expect(page.locator("#changed")).to_contain_text("(0.50)")
