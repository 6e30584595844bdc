"""A real Chromium with no network, driven through its DevTools pipe."""

import base64
import io
import json
import os
import select
import shutil
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

CHROMIUM = shutil.which("chromium")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not installed")
FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe"]
FLAGS += ["--lang=en-US"]  # which orders the parts of a date box
PATIENCE_SECONDS = 120


@contextmanager
def browser(scratch):
    """Yields its one tab. Any error in a page, or request that it was refused, fails the test."""
    pipes = ["bash", "-c", 'exec "$@" 3<&0 4>&1 </dev/null &>/dev/null', "-"]
    command = [*pipes, CHROMIUM, *FLAGS, f"--user-data-dir={scratch / 'profile'}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield (tab := Tab(process))
            assert tab.errors == []
        finally:
            process.terminate()


class Tab:
    def __init__(self, process):
        self._process, self._unread, self._calls, self._session, self.errors = process, b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._next()).get("id") != self._calls:
            event = reply.get("params", {})
            if (
                "error" in (event.get("type"), event.get("entry", {}).get("level"))
                or "exceptionDetails" in event
            ):
                self.errors.append(event)
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, address, width=1280, height=800, phone=False):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=phone,
        )
        self.call("Emulation.setTouchEmulationEnabled", enabled=phone)
        self.call("Page.navigate", url="about:blank")
        self.call("Page.navigate", url=address)
        self.until('location.href !== "about:blank" && document.readyState === "complete"')

    def value(self, script):
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def until(self, script):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := self.value(script)):
            assert time.monotonic() < deadline and not self.errors, (script, self.errors)
            time.sleep(0.05)
        return found

    def box(self, selector):
        """Where it lies on the screen, once it has been scrolled to."""
        element = f"document.querySelector({json.dumps(selector)})"
        return self.value(
            f"{element}.scrollIntoView({{block: 'center'}}); {element}.getBoundingClientRect().toJSON()"
        )

    def drag(self, *points):
        """With the mouse. A single point is a click."""
        steps = [("mousePressed", points[0]), *(("mouseMoved", each) for each in points[1:])]
        for kind, (x, y) in (*steps, ("mouseReleased", points[-1])):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", buttons=1, clickCount=1)

    def click(self, selector):
        box = self.box(selector)
        self.drag((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))

    def type(self, keys):
        """One by one, and each once the page has drawn what the last one did."""
        for key in keys:
            press = {"key": key, "windowsVirtualKeyCode": ord(key.upper())}
            self.call("Input.dispatchKeyEvent", type="keyDown", text=key, **press)
            self.call("Input.dispatchKeyEvent", type="keyUp", **press)
            self.settle()

    def settle(self):
        self.value("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def shades(self, left, top, width, height):
        """Of that part of the screen, from 0 for black to 255."""
        picture = base64.b64decode(self.call("Page.captureScreenshot")["data"])
        grey = Image.open(io.BytesIO(picture)).convert("L")
        return np.array(grey.crop((left, top, left + width, top + height)))

    def swipe(self, *points):
        for kind, touches in (
            ("touchStart", points[:1]),
            *(("touchMove", [each]) for each in points[1:]),
            ("touchEnd", []),
        ):
            self.call(
                "Input.dispatchTouchEvent", type=kind, touchPoints=[{"x": x, "y": y} for x, y in touches]
            )

    def printed_on_a4(self):
        reply = self.call("Page.printToPDF", paperWidth=8.27, paperHeight=11.69, printBackground=False)
        return base64.b64decode(reply["data"])

    def _next(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE_SECONDS)[0], "the browser is silent"
            more = os.read(self._process.stdout.fileno(), 1 << 20)
            assert more, "the browser has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
