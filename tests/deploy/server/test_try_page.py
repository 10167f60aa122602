"""The page to try a row, in a real browser, for a model whose names and labels look like markup."""

import json
import os
import shutil
import subprocess

import polars as pl
import pytest

import tercet

NAME = '<img src=x onerror="document.title=1"> 价格'
LABEL = "</td><script>document.title=2</script>"
TOKEN = "a-token-for-this-test"
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)

pytestmark = pytest.mark.skipif(BROWSER is None or os.name != "posix", reason="needs Chromium")


class Page:
    """A tab, driven by the DevTools protocol over the browser's pipes."""

    def __init__(self, process):
        self._process, self._session, self._unread = process, {}, b""
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)

    def send(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                self._unread += (more := self._process.stdout.read(2**16))
                assert more, "The browser has ended."
            text, self._unread = self._unread.split(b"\0", 1)
            if "id" in (reply := json.loads(text)):
                return reply["result"]

    def value(self, script):
        return self.send("Runtime.evaluate", expression=script, returnByValue=True)["result"].get(
            "value"
        )

    def text(self):
        return self.value("document.body.innerText") or ""

    def enter(self, selector, text):
        """Type over a field, and press Enter."""
        self.value(f"document.querySelector('{selector}').select()")
        self.value(f"document.querySelector('{selector}').focus()")
        self.send("Input.insertText", text=text)
        self.send("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r")


@pytest.fixture
def page(tmp_path):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync no-proxy-server remote-debugging-pipe"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [
        *("sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", BROWSER),
        *(f"--{flag}" for flag in flags.split()),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()


def test_a_person_signs_in_tries_rows_and_meets_a_new_model(
    page, start, table, models, path, until
):
    odd = table.select(pl.col("usage").alias(NAME), "plan", pl.col("churned").replace("yes", LABEL))
    model = tercet.train(odd, "churned", models="linear", folds=2)
    client = start(model, token=TOKEN)
    page.send(
        "Emulation.setDeviceMetricsOverride",
        width=360,
        height=640,
        deviceScaleFactor=1,
        mobile=True,
    )
    page.send("Page.navigate", url=str(client.base_url))
    until(lambda: "needs its token" in page.text())
    page.enter("#token", "not-the-token")
    until(lambda: "not this server's token" in page.text())
    page.enter("#token", TOKEN)
    until(lambda: NAME in page.text())

    page.enter("#fields input", "much")
    until(lambda: "should hold a number, but has 'much'" in page.text())
    assert page.value("document.querySelector('[aria-invalid]').value") == "much"
    page.enter("#fields input", "2.5")
    plan = page.value("document.querySelectorAll('#fields input')[1].value")
    chance = model.predict_proba({NAME: 2.5, "plan": plan})[0, 0]
    until(lambda: f"{LABEL}\t{chance:.1%}" in page.text())
    facts = "[document.title, document.images.length, document.documentElement.scrollWidth]"
    assert page.value(facts) == ["Try a row · Tercet", 0, 360]

    tercet.save(models["both"], path)
    signed = {"authorization": f"Bearer {TOKEN}"}
    until(lambda: "joined" in client.get("/openapi.json", headers=signed).text)
    page.enter("#fields input", "1")
    until(lambda: "joined" in page.text())
    page.enter("#fields input", "41")
    until(lambda: "% interval: " in page.text() and "churned: " in page.text())
