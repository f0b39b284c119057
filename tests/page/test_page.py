"""The page at /, in a real Chromium against a real server.

Set UNDERSTORY_SCREENSHOTS to a folder to keep a picture of each test's end.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import understory
from tests.python.loans import xgb
from tests.support.binary import DEMO, eventually
from tests.support.browser import chromium, complaints, resize
from tests.support.http import call, serve_http

MARKUP = "<img src=x onerror=alert(1)>"
ODD_NAME = "it's a #1 <b>"
CENSUS = "/understory/v1/models/census"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    shutil.copytree(DEMO, root, dirs_exist_ok=True)
    random = np.random.default_rng(0)
    kinds = pd.Categorical(random.choice([MARKUP, "'; touch x #\u202e", "plain"], 300))
    table = pd.DataFrame({"__proto__": random.random(300), "a'b": kinds})
    risk = table["__proto__"] + (kinds == MARKUP)
    for trees in (2, 9):
        model = xgb(enable_categorical=True, n_estimators=trees).fit(
            table, pd.qcut(risk, 3, labels=False)
        )
        understory.export(model, root / ODD_NAME, sample=table, classes=[MARKUP, "b", "c"])
    table["branch"] = pd.Categorical(random.choice([7, 40], 300))
    table["size"] = random.random(300)
    policy = {"recourse": {"vary": {"__proto__": {"direction": "DIRECTION_UP"}, "size": {}}}}
    model = xgb("Regressor", enable_categorical=True).fit(table, risk)
    understory.export(model, root / "price", sample=table, serving=policy)
    return root


@pytest.fixture(scope="module")
def server(repository):
    with serve_http(repository) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, server):
        self.browser.get(f"http://{server.http_address}/")

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return self.browser.execute_script(script, selector)

    def expect(self, selector, text):
        eventually(lambda: text in self.text(selector))

    def named(self, within, tag, text):
        script = """return [...document.querySelectorAll(arguments[0])]
            .find(e => e.textContent === arguments[1])"""
        return eventually(lambda: self.browser.execute_script(script, f"{within} {tag}", text))

    def field(self, column):
        return self.named("#fields", "button", column).find_element(
            By.XPATH, "following-sibling::*"
        )

    def type(self, column, text):
        self.field(column).send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE, text)

    def choose(self, selector, text):
        Select(self.find(selector)).select_by_visible_text(text)

    def run_curl(self, **variables):
        """What the page's own curl command gets."""
        command = self.find("#curl").get_property("textContent")
        environment = {"PATH": os.environ["PATH"], **variables}
        return json.loads(
            subprocess.check_output(
                ["sh", "-c", command], env=environment, stderr=subprocess.DEVNULL
            )
        )


@pytest.fixture
def page(browser, server, request):
    resize(browser, 1400, 1040)
    page = Page(browser)
    page.open(server)
    page.expect("#curve", "varies")
    yield page
    if folder := os.environ.get("UNDERSTORY_SCREENSHOTS"):
        browser.save_screenshot(Path(folder, f"{request.node.name}.png"))
    assert complaints(browser) == []


def example(server):
    return call(server, CENSUS).ok["model"]["exampleRequest"]["records"][0]


def test_answers_follow_the_typing_and_are_the_apis_own(page, server):
    page.type("age", "23")
    Select(page.field("occupation")).select_by_visible_text("Sales")
    body = {"records": [example(server) | {"age": 23, "occupation": "Sales"}]}
    [result] = call(server, f"{CENSUS}:explain", body).ok["results"]
    page.expect("#decision", f"{result['prediction'][0]:.4g}")
    assert result["predictedClass"] in page.text("#decision")
    strongest = max(result["contributions"], key=lambda each: abs(each["values"][0]))
    assert page.text("#waterfall li:nth-child(2)").split() == [
        "age23",
        f"{strongest['values'][0]:.3g}",
    ]
    page.expect("#reasons li", "age is 23")
    assert page.run_curl()["results"] == [result]


def test_a_column_shows_its_curve_and_recourse_can_be_tried(page):
    page.named("#waterfall", "button", "occupation").click()
    page.expect("#curve", "Prof-specialty<=50K (now)")
    page.named("#fields", "button", "hours_per_week").click()
    page.expect("#curve", "as hours_per_week alone varies. It is exact.")
    assert page.find("#curve path.steps").get_attribute("d").count("H") > 5

    page.find("button.main").click()
    page.expect("#recourse-error", "Tick the columns")
    for column in ("education_num", "hours_per_week", "capital_gain"):
        page.named("#vary", "label", column).click()
    page.find("button.main").click()
    page.expect("#ways li", "hours_per_week: 40 → 42")
    assert "Proven the cheapest" in page.text("#ways li")
    assert page.run_curl()["results"][0]["changes"] == {"hours_per_week": 42}
    if folder := os.environ.get("UNDERSTORY_SCREENSHOTS"):
        page.browser.execute_script("scrollTo(0, 0)")
        page.browser.save_screenshot(Path(folder, "page.png"))
    page.find("#ways button").click()
    page.expect("#decision strong", ">50K")
    assert (page.field("hours_per_week").get_property("value"), page.text("#ways")) == ("42", "")


def test_an_error_is_beside_its_field_and_no_old_answer_stays(page):
    for typed, words in (("4o", '"4o" is not a number'), ("", "the value is missing")):
        page.type("age", typed)
        note = "#" + page.field("age").get_attribute("aria-describedby")
        page.expect(note, words)
        assert page.field("age").get_attribute("aria-invalid") == "true"
        assert "50K" not in page.text("#decision")
        assert not page.find("#waterfall").is_displayed()
    page.type("age", "40")
    page.expect("#decision", "50K")
    assert page.text(note) == ""


def test_it_works_by_keyboard_alone(page):
    def tab_to(name):
        for _ in range(80):
            ActionChains(page.browser).send_keys(Keys.TAB).perform()
            focused = page.browser.switch_to.active_element
            assert focused.accessible_name, focused.get_attribute("outerHTML")
            if (focused.aria_role, focused.accessible_name) == name:
                return focused
        pytest.fail(f"{name} cannot be reached")

    tab_to(("button", "sex")).send_keys(Keys.ENTER)
    page.expect("#curve", "as sex alone")
    tab_to(("textbox", "age")).send_keys("25")
    page.expect("#reasons", "age is 25")
    tab_to(("checkbox", "capital_gain")).send_keys(Keys.SPACE)
    tab_to(("button", "Find the cheapest change")).send_keys(Keys.ENTER)
    page.expect("#ways", "capital_gain: 0")
    tab_to(("button", "Try it")).send_keys(Keys.ENTER)
    page.expect("#decision strong", ">50K")
    tab_to(("button", "Copy")).send_keys(Keys.ENTER)
    eventually(lambda: page.text("#copied"))


def test_a_narrow_screen_needs_no_scrolling_sideways(page):
    resize(page.browser, 320, 2400)
    page.named("#fields", "button", "capital_gain").click()
    page.expect("#curve", "capital_gain")
    script = """return [...document.querySelectorAll('body *')]
        .filter(e => e.getBoundingClientRect().right > 320)"""
    assert page.browser.execute_script(script) == []


def test_names_and_values_stay_text_and_versions_can_be_compared(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page.choose("#model", ODD_NAME)
    Select(page.field("a'b")).select_by_visible_text("'; touch x #\\u202e")
    page.type("__proto__", "0.01")
    page.expect("#decision strong", MARKUP)
    page.expect("#reasons", "__proto__ is 0.01")
    assert page.browser.find_elements(By.CSS_SELECTOR, "img, header b") == []
    assert page.run_curl()["model"]["version"] == 2
    assert not list(tmp_path.iterdir())
    newest = page.text("#decision")
    page.choose("#version", "1")
    eventually(lambda: page.text("#decision") not in ("", newest))
    assert page.field("__proto__").get_property("value") == "0.01"
    assert page.run_curl()["model"]["version"] == 1


def test_a_regression_takes_a_number_and_offers_only_what_its_owner_allows(page):
    page.choose("#model", "price")
    page.expect("#vary", "__proto__")
    assert (
        " ".join(page.text("#vary").split())
        == "__proto__ only up size either way only up only down"
    )
    assert [each.text for each in Select(page.field("branch")).options] == ["(missing)", "7", "40"]
    page.type("size", "")
    page.expect("#waterfall", "size(missing)")
    assert page.text("#decision").split()[1:] == ["prediction"]
    assert page.browser.find_elements(By.CSS_SELECTOR, "#fields .note:not(:empty)") == []
    page.find("button.main").click()
    page.expect("#recourse-error", "as a number")
    page.find("#goal-number").send_keys("99", Keys.ENTER)
    page.expect("#ways", "No change to these columns reaches the goal. That is proven.")


def test_a_token_is_asked_for_and_is_never_shown(page, repository, tmp_path):
    token = "a-long-enough-token-for-the-page"
    (tmp_path / "tokens").write_text(token)
    with serve_http(repository, "--tokens", tmp_path / "tokens") as guarded:
        page.open(guarded)
        page.expect("#trouble", "needs a token")
        page.find("#token").send_keys("wrong", Keys.ENTER)
        page.expect("#trouble", "not one that this server knows")
        page.find("#token").clear()
        page.find("#token").send_keys(token, Keys.ENTER)
        page.expect("#curve", "varies")
        page.expect("#reasons", "Reasons for")
        assert token not in page.browser.page_source
        assert "results" in page.run_curl(UNDERSTORY_TOKEN=token)
        page.browser.get("about:blank")


def test_the_policy_stops_markup_and_other_sites(page, server):
    script = """
        const done = arguments[0];
        try { document.body.innerHTML = "<b>"; done("markup was taken"); } catch {}
        fetch("http://127.0.0.1:1/").catch(() => done("stopped"));"""
    assert page.browser.execute_async_script(script) == "stopped"
    said = " ".join(complaints(page.browser))
    assert "TrustedHTML" in said
    assert "connect-src" in said
    loaded = page.browser.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    assert all(
        name.startswith(f"http://{server.http_address}/") for name in loaded if ":1/" not in name
    )


def test_kserve_still_hears_that_the_server_lives(server):
    for headers in ({"Accept": "application/json"}, {"User-Agent": "python-httpx/0.28"}):
        assert call(server, "/", headers=headers).ok == {"status": "alive"}
    assert call(server, "/").headers["Content-Type"].startswith("text/html")
