"""`skippr-assets ui` on the shop example, in a real browser."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import duckdb
import pytest
import tenacity
from playwright.sync_api import expect, sync_playwright

SHOP = Path(__file__).parents[2] / "examples/shop"
PATIENCE = 240
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def server(tmp_path, port):
    shutil.copytree(SHOP, tmp_path / "shop", ignore=shutil.ignore_patterns("*.duckdb*", ".skippr-assets"))
    with (tmp_path / "shop/skippr-assets.yaml").open("a") as config:
        config.write("deploy_test: false\ncheck_schedule: null\n")  # so that every run is one that the test starts
    command = [sys.executable, "-m", "skippr_assets", "ui", "-c", "shop/skippr-assets.yaml", "--port", str(port)]
    environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
    log = tmp_path / "ui.log"
    with log.open("w") as output:
        ui = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output, stderr=output, process_group=0)
    try:
        deadline = time.monotonic() + PATIENCE
        while not listening(port):
            assert ui.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield ui
    finally:
        with suppress(ProcessLookupError):
            os.killpg(ui.pid, signal.SIGKILL)
        ui.wait()
        print(log.read_text())


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def page(server, port):
    found = map(shutil.which, [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"])
    chromium = next(filter(None, found), None)
    assert chromium, "Install Chromium, or set CHROMIUM to the browser."
    address = f"http://127.0.0.1:{port}/"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as browser:
        # Tall enough for the whole graph, since the UI draws only the assets in view.
        page = browser.new_page(base_url=address, viewport={"width": 1400, "height": 1800})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        yield page


def test_the_shop_lands_and_a_broken_table_shows_its_keys_and_its_fix(page, server, tmp_path):
    page.goto("asset-groups?expanded=global@global:shop,global@global:shop_contract")
    page.get_by_role("button", name="Materialize all").click()

    for table in ("customers", "orders", "products"):
        for asset, checks in {table: 5, f"_skippr_order_tokens_{table}": 4, f"_skippr_tombstones_{table}": 3}.items():
            node = page.locator("foreignObject").filter(has=page.get_by_text(asset, exact=True))
            expect(node).to_contain_text(f"{checks} / {checks} Passed")
            expect(node).to_contain_text("Materialized")

    markup = "**Kettle** <b>[x](y)</b>"
    in_turn = tenacity.Retrying(wait=tenacity.wait_fixed(0.2), stop=tenacity.stop_after_delay(PATIENCE))
    with in_turn(duckdb.connect, tmp_path / "shop/shop.duckdb") as warehouse:
        warehouse.execute("UPDATE products SET sku = ?", [markup])
    page.goto("assets/shop/products?view=checks&checkDetail=contract_holds")
    page.get_by_role("button", name="Execute all").click()

    expect(page.get_by_role("row", name="message")).to_contain_text("each business key has one row")
    expect(page.get_by_role("row", name="message")).to_contain_text(f"Keys: (sku='{markup}')")
    expect(page.get_by_role("row", name="fix")).to_contain_text("run `skippr-assets adopt`")

    os.killpg(server.pid, signal.SIGINT)
    assert server.wait(PATIENCE) == 0
    assert not re.search(r"Warning|DEBUG", (tmp_path / "ui.log").read_text())
