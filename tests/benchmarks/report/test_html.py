"""The HTML report in headless Chromium."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select

from benchmarks.report.sections import MAX_REFERENCE_ROWS
from tests.support.fake_runs import SPECIAL_CHARACTER_NAMES, create_fake_run, create_runs_with_special_names
from tests.support.helpers import build_overrides, list_runs, read_result_json

DISABLED_FEATURES = ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage")


@pytest.fixture
def browser(installed):
    options = webdriver.ChromeOptions()
    options.binary_location = installed("chromium")
    for flag in ("--headless", "--no-first-run", *(f"--disable-{name}" for name in DISABLED_FEATURES)):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(installed("chromedriver"))) as driver:
        yield driver


def open_report(browser, width=1366, scheme="light"):
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
    browser.get_log("performance")
    browser.get(Path("runs/report.html").absolute().as_uri())


def assert_page_is_clean(browser):
    """Assert that there is no console error, no request except for the page, and no horizontal overflow."""
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requested_urls = [
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in requested_urls if not url.startswith("data:")] == [browser.current_url]
    assert browser.get_log("browser") == []
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def get_texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(x => x.textContent)", selector
    )


def test_page_sorts_compares_rows_and_escapes_names(cli, browser):
    create_runs_with_special_names()
    for name, offset, count in (
        ("nine", 0.1, 9e6),
        ("ten", 0.05, 1e7),
        ("unknown", 0.15, None),
        ("two", 0, 2e6),
    ):
        create_fake_run(name, offset, scoring={"dataset": "a"}, cost={"parameters": count})
    for number in range(MAX_REFERENCE_ROWS + 1):
        create_fake_run(f"many {number}", image_count=3, scoring={"dataset": "z"})
    cli("report").assert_success()
    open_report(browser)
    names = "section:first-of-type .results .name > :last-child"
    assert get_texts(browser, names) == ["unknown", "nine", "ten", "two"]
    for order in (["two", "nine", "ten", "unknown"], ["ten", "nine", "two", "unknown"]):
        browser.find_element("xpath", "//button[.='Parameters']").click()
        assert get_texts(browser, names) == order

    selector_element, verdicts = (
        Select(browser.find_element("tag name", "select")),
        "section:first-of-type .verdict",
    )
    default_verdicts = get_texts(browser, verdicts)
    selector_element.select_by_visible_text("3. ten")
    assert get_texts(browser, verdicts) == ["", "better", "worse", "better"]
    selector_element.select_by_index(0)
    assert get_texts(browser, verdicts) == default_verdicts == ["worse"] * 3 + [""]
    assert get_texts(browser, ".against")[0] == "against 1, one seed"

    for selector in (".results .name > :last-child", ".breakdown tbody th", "#unfinished td"):
        assert set(SPECIAL_CHARACTER_NAMES) <= set(get_texts(browser, selector))
    assert len(get_texts(browser, "script")) == 1
    assert_page_is_clean(browser)
    open_report(browser, width=360)
    assert_page_is_clean(browser)


def test_sweep_page_renders_all_sections_in_both_themes_and_widths(cli, browser):
    overrides = build_overrides(steps=2, scoring_images=8, model__backbone="test_resnet@random")
    cli("bench", "smoke", "--models", "look-deeper,feelvos", *overrides).assert_success()
    open_report(browser)
    headings = " ".join(get_texts(browser, "h3, .chart figcaption"))
    for expected in (
        "IoU by class",
        "RMSE by range",
        "J&F by video",
        "mIoU against speed",
        "Validation RMSE",
    ):
        assert expected in headings
    assert len(get_texts(browser, ".gallery .thumbnail")) == 3 * 6 * 3
    decode_script = (
        "return Promise.all([...document.querySelectorAll('image')].map(x => x.decode())).then(x => x.length)"
    )
    assert browser.execute_script(decode_script) > 18

    feelvos, look_deeper = list_runs()
    stats = np.load(look_deeper / "stats.npz")
    errors = np.sqrt(stats["depth_squared"].sum(1) / stats["depth_pixels"].sum(1))
    by_video = sorted(read_result_json(feelvos)["breakdown"]["jf_by_video"].items(), key=lambda pair: pair[1])
    captions = get_texts(browser, ".worst figcaption")
    assert captions[3:6] == [f"{stats['ids'][n]}: RMSE {errors[n]:.4f}" for n in np.argsort(-errors)[:3]]
    assert [(text.partition("/")[0], text.split()[-1]) for text in captions[6:]] == [
        (video, f"{score:.2f}") for video, score in by_video[:3]
    ]
    assert_page_is_clean(browser)

    background_script = "return getComputedStyle(document.body).backgroundColor"
    light = browser.execute_script(background_script)
    open_report(browser, width=360, scheme="dark")
    assert browser.execute_script(background_script) != light
    assert_page_is_clean(browser)
