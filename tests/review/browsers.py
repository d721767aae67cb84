"""Drives the review page in Chromium and Firefox. Neither may reach the network."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

import pytest

SCREENS = {
    "laptop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 390, "height": 780}, "has_touch": True, "is_mobile": True},
}
_CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}


def program(*names):
    if (found := next(filter(None, map(shutil.which, names)), None)) is None:
        assert not os.environ.get("CI"), f"CI installs {names[0]}"
        pytest.skip(f"needs {names[0]} on PATH")
    return found


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = program("chromium", "google-chrome")
    with sync_playwright() as playwright:
        flags = [*_CHROMIUM_FLAGS, "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@contextlib.contextmanager
def firefox(profile):
    """Playwright drives only its own build of Firefox, so this uses Mozilla's client."""
    path = program("firefox-esr", "firefox")
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    profile.mkdir(exist_ok=True)
    preferences = {**_FIREFOX_PREFERENCES, "marionette.port": port}.items()
    (profile / "user.js").write_text("".join(f'user_pref("{name}", {json.dumps(v)});\n' for name, v in preferences))
    command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile, "about:blank"]
    environment = {**os.environ, "HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            driver = Marionette("127.0.0.1", port)
            driver.start_session(timeout=120)
            yield driver
            driver._request_in_app_shutdown()  # its public `quit` is only for a Firefox that it started
            process.wait(60)
        finally:
            process.kill()


class Reviewer:
    """Someone at the page, who has a mouse or a touch screen."""

    def __init__(self, page, is_touch, downloads):
        self.page, self.is_touch, self._downloads, self.agrees = page, is_touch, downloads, True
        self.rows = page.locator(".entry:not([hidden])")
        page.on("dialog", lambda dialog: dialog.accept() if self.agrees else dialog.dismiss())

    def open(self, path):
        self.page.goto(path.as_uri())

    def press(self, target):
        target = self.page.locator(target) if isinstance(target, str) else target
        target.tap() if self.is_touch else target.click()

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type(self, text):
        self.keys("Control+a", "Delete")
        self.page.keyboard.type(text)

    def row(self, name):
        return self.rows.filter(has=self.page.locator(".name", has_text=name))

    def field(self, row, name):
        return self.row(row).locator(f'.field[data-name="{name}"]')

    def act(self, row, action):
        self.press(self.row(row).get_by_role("button", name=action, exact=True))

    def pick(self, row, choice):
        self.press(self.row(row).locator(f"button[value={json.dumps(choice)}]:visible"))

    def texts(self, selector):
        return [text for text in self.rows.locator(selector).all_text_contents() if text]

    def states(self):
        """Of the rows on show that have a mark, by their file's name."""
        pairs = self.rows.evaluate_all(
            "all => all.map(row => [row.querySelector('.name').innerText, row.dataset.state])"
        )
        return {os.path.basename(name): state for name, state in pairs if state}

    def in_menu(self, button):
        self.press("#more summary")
        self.press(button)

    def export(self, button="#export"):
        with self.page.expect_download() as download:
            self.in_menu(button) if button == "#export-csv" else self.press(button)
        download.value.save_as(path := self._downloads / download.value.suggested_filename)
        return path

    def import_(self, path):
        """Returns what the page says of it."""
        with self.page.expect_file_chooser() as chooser:
            self.in_menu("#import")
        chooser.value.set_files(path)
        self.page.locator("#message").wait_for()
        said = self.page.text_content("#message-text")
        self.press("#message-close")
        return said

    def is_on_screen(self, target):
        """Whether the middle of it can be seen, with nothing but a word's clear button over it."""
        return target.evaluate("""node => {
            const box = node.getBoundingClientRect();
            const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
            return node.contains(top) || (node.matches(".outline") && Boolean(top?.matches(".word")));
        }""")
