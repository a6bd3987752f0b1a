"""The page at /, in Chromium."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from agr_jax.inference.explainer import Explainer
from agr_jax.inference.fitting import with_typicalities
from agr_jax.models.outside.classifier import explainer_of
from tests.inference.stand_ins import POLARITY, word_scorer
from tests.models.outside.test_kinds import prompted
from tests.web.report.test_browser import CHROMIUM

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
        "those 2 words: The model abstains: it is unsure, or this is unlike the texts that it knows. "
        "Its best guess is negative (0.50). Next: positive (0.50)."
    )
    page.locator("#class").select_option("negative")
    expect(page.locator("#words .for").last).to_have_text("pricey")


def test_with_a_model_that_gives_only_labels(opened):
    page = opened(explainer_of(prompted, ["shipping", "other"]))
    page.locator("#text").fill("it came broken")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#verdict")).to_have_text("Damage.")
    page.locator("#class").select_option("shipping")
    expect(page.locator("#no-reasons")).to_have_text("No word supports this class.")
    page.locator("#class").select_option(label="Damage")
    page.locator("#words .for").click()
    expect(page.locator("#changed")).to_have_text("Without that word: other.")


def test_with_a_token_a_query_and_several_targets(opened):
    targets = [POLARITY._replace(name=name) for name in ("food", "<i>staff")]
    page = opened(replace(Explainer.of(word_scorer(FOOD, {"rude": -3}), targets), paired=True), "sécret ✓")
    page.locator("#text").fill("tasty but rude")
    page.locator("#token").fill("guess")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_have_text("The server does not accept that token.")
    page.locator("#token").fill("sécret ✓")
    page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_contain_text("positive (0.95)")
    expect(page.locator("#query")).to_be_visible()
    page.locator("#target").select_option("<i>staff")
    expect(page.locator("#verdict")).to_contain_text("negative (0.95)")
    page.get_by_role("button", name="rude").click()
    expect(page.locator("#changed")).to_contain_text("(0.50)")


def ask(page, text):
    page.locator("#text").fill(text)
    page.locator("#text").press("Control+Enter")


def test_an_old_answer_is_marked_while_a_new_one_comes_and_a_click_on_it_loses_nothing(opened):
    page, held = opened(EXPLAINER), []
    ask(page, "tasty food")
    expect(page.locator("#verdict")).to_contain_text("positive (0.95)")
    page.route("**/explain", lambda route: held.append(route))
    with page.expect_request("**/explain"):
        ask(page, "pricey food")
    expect(page.locator("#busy")).to_be_in_viewport()
    expect(page.locator("#result")).to_have_css("opacity", "0.35")
    page.locator("#words span").first.dispatch_event("click")
    page.locator("#class").select_option("negative")
    (route,) = held
    route.continue_()
    expect(page.locator("#words")).to_have_text("pricey food")
    expect(page.locator("#verdict")).to_contain_text("negative (0.88)")
    expect(page.locator("#busy")).to_be_empty()


@pytest.mark.parametrize("width, height", [(360, 640), (1280, 400)])
def test_both_answers_stay_on_the_screen_beside_a_long_text(opened, width, height):
    page = opened(EXPLAINER)
    page.set_viewport_size({"width": width, "height": height})
    ask(page, f"tasty {'and so on ' * 150}pricey")
    expect(page.locator("#verdict")).to_be_in_viewport(ratio=0.99)
    for word, answer in (("tasty", "that word: negative"), ("pricey", "those 2 words")):
        page.get_by_role("button", name=word).click()
        expect(page.locator("#changed")).to_contain_text(answer)
        for each in (page.locator("#verdict"), page.locator("#changed")):
            expect(each).to_be_in_viewport(ratio=0.99)


def test_every_failure_is_a_sentence_and_takes_the_old_answer_away(opened):
    page = opened(EXPLAINER)
    failures = {
        "The server gave no answer (status 502)": lambda route: route.fulfill(
            status=502, body="<h1>Bad</h1>"
        ),
        "The server is busy": lambda route: route.fulfill(status=429, json={"detail": [{}]}),
        "The server cannot be reached": lambda route: route.abort(),
    }
    for sentence, failure in failures.items():
        ask(page, "tasty")
        expect(page.locator("#verdict")).to_be_visible()
        page.route("**/explain", failure, times=1)
        ask(page, "pricey")
        expect(page.locator("#problem")).to_contain_text(sentence)
        expect(page.locator("#verdict")).to_be_hidden()
    page.goto(f"{page.url}explain")
    assert page.locator("body").inner_text().startswith("Method Not Allowed. POST your texts")


def test_it_works_under_a_proxy_s_path_without_a_closing_slash(opened):
    page = opened(EXPLAINER)

    def proxy(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace("/models/food", "")))

    page.route("**/*", lambda route: proxy(route) if "/models/food" in route.request.url else route.abort())
    page.goto(f"{page.url}models/food")
    ask(page, "tasty")
    expect(page.locator("#verdict")).to_contain_text("positive (0.95)")


def test_it_says_why_no_word_is_highlighted(opened):
    page = opened(EXPLAINER)
    ask(page, "some food")
    expect(page.locator("#no-reasons")).to_have_text("Nothing pointed to another class.")
    page.locator("#class").select_option("positive")
    expect(page.locator("#no-reasons")).to_have_text("No word supports this class.")
    assert not page.locator("#words .for").count()
    ask(page, "tasty food")
    expect(page.locator("#no-reasons")).to_be_empty()
