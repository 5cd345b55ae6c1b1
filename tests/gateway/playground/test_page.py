"""The page in Chromium. With MQOPS_SCREENSHOT=FILE, the first test saves the manual's picture."""

import os

import pytest

from tests.brokers import toolchains
from tests.brokers.processes import wait_until

pytestmark = pytest.mark.broker("gateway")

TAB, ENTER, RIGHT = "\ue004", "\ue007", "\ue014"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    webdriver = toolchains.library("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = toolchains.program("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += (
        " disable-component-update disable-sync disable-dev-shm-usage force-prefers-reduced-motion"
    )
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('chromium')}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(
        options, webdriver.ChromeService(toolchains.program("chromedriver"))
    ) as it:
        yield it


class Page:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def fill(self, form, **values):
        for name, value in values.items():
            field = self.find(f"#{form} [name={name}]")
            self.browser.execute_script("arguments[0].value = arguments[1]", field, value)

    def press(self, *keys):
        for key in keys:
            self.browser.switch_to.active_element.send_keys(key)

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def wait_for_rows(self, count):
        wait_until(lambda: len(self.texts("#feed > li")) == count, f"{count} rows")


@pytest.fixture
def page(browser, served):
    page = Page(browser)
    page.resize(1280, 840)
    browser.get("about:blank")
    browser.get(served.page)
    wait_until(lambda: page.texts("#connection") == ["Live"], "the page to connect")
    browser.get_log("browser")
    return page


def test_one_click_shows_a_message_crossing_to_every_protocol(page, served):
    page.find("#publish button").click()
    page.wait_for_rows(5)
    assert page.texts(".published .badge") == ["MQTT 5"]
    assert sorted(page.texts(".received .badge")) == ["AMQP 0-9-1", "AMQP 1.0", "MQTT 5", "NATS"]
    assert page.texts("#feed pre") == ['{"temperature": 21.5}'] * 5
    assert set(page.texts("#feed code")) == {"demo/hello", "demo.hello"}
    assert page.texts("#feed .stored") == ["stored in DEMO"] * 5
    assert page.texts("#feed dd").count("celsius") == 5
    assert page.browser.get_log("browser") == []
    loaded = page.browser.execute_script("return performance.getEntriesByType('resource')")
    assert all(each["name"].startswith(served.page) for each in loaded)
    if path := os.environ.get("MQOPS_SCREENSHOT"):
        page.browser.save_screenshot(path)


def test_the_keyboard_alone_publishes_and_unsubscribes(page):
    page.press(TAB, RIGHT, TAB, ENTER)
    page.wait_for_rows(5)
    assert page.texts(".published :is(.badge, code)") == ["AMQP 0-9-1", "demo.hello"]
    for _ in range(20):
        page.press(TAB)
        if "Unsubscribe" in page.browser.switch_to.active_element.accessible_name:
            break
    page.press(ENTER)
    wait_until(lambda: len(page.texts("#subscriptions li")) == 3, "one subscription less")


def test_markup_stays_text_and_a_phone_needs_no_sideways_scrolling(page):
    markup = "<img src=x onerror=alert(1)><b>" + "w" * 150
    page.resize(340, 700)
    page.fill("publish", topic=f"demo/{markup}", payload=markup, properties="a=<i>b</i>")
    page.find("#publish button").click()
    page.wait_for_rows(5)
    assert page.texts("#feed pre") == [markup] * 5
    assert page.texts("#feed :is(img, b, i)") == []
    overflow = "return [document.documentElement, feed].map(e => e.scrollWidth - e.clientWidth)"
    assert page.browser.execute_script(overflow) == [0, 0]


def test_a_refusal_is_shown_beside_its_form(page):
    page.fill("subscribe", topic="a/#/b")
    page.find("#subscribe .row button").click()
    assert "a/#/b" in wait_until(lambda: page.find("#subscribe .problem").text, "the reason")
