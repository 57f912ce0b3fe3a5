"""s3:// and gs:// through the real clients, against a loopback server that lists and serves one bucket."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import pytest

from skippr_assets.contract.errors import ConfigError

WRITTEN = "2024-01-01T00:00:00.000Z"


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        google = "/b/shop" in url.path
        key = unquote(url.path.partition("/b/shop/o" if google else "/shop")[2]).lstrip("/")
        listed = {name: data for name, data in objects.items() if name.startswith(query.get("prefix", ""))}
        if not key:
            body = json.dumps({"items": [described(*one) for one in listed.items()]}) if google else as_xml(listed)
            self.answer(200, body.encode())
        elif key not in objects:
            self.answer(404, b"")
        elif google and query.get("alt") != "media":
            self.answer(200, json.dumps(described(key, objects[key])).encode())
        else:
            first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            self.answer(200, objects[key][int(first) : int(last) + 1 if last else None], len(objects[key]))

    do_HEAD = do_GET

    def answer(self, status, body, version=0):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{version}"')
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


def described(name, data):
    return {"bucket": "shop", "name": name, "size": str(len(data)), "generation": str(len(data)), "updated": WRITTEN}


def as_xml(objects):
    entry = f'<Contents><Key>{{0}}</Key><Size>{{1}}</Size><ETag>"{{1}}"</ETag><LastModified>{WRITTEN}</LastModified>'
    entries = "".join(entry.format(name, len(data)) + "</Contents>" for name, data in objects.items())
    return f"<ListBucketResult><KeyCount>{len(objects)}</KeyCount>{entries}</ListBucketResult>"


@pytest.fixture
def objects(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, address = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "GCSFS_NO_TELEMETRY"):
            monkeypatch.setenv(name, "true")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # that client also speaks gRPC, to Google
        monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True, "endpoint_url": address})
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": address})
        yield server.objects
        server.shutdown()


@pytest.mark.parametrize("path", ["s3://shop/changes", "s3://shop/changes/*.csv", "gs://shop/changes/"])
def test_a_bucket_is_synced_like_a_folder(folder, objects, path):
    orders = folder.table()
    objects["changes/1.csv"] = b"id,v\n1,a\n"
    folder.sync(orders, path=path)

    objects["changes/2.csv"] = b"id,v\n2,b\n"
    outcome = folder.sync(orders, path=path)

    assert orders.rows() == [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]
    assert outcome.receipts["orders"].counts == {"inserted": 1, "updated": 0, "deleted": 0, "ignored": 0}


def test_a_missing_client_names_its_extra(folder, objects, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)

    with pytest.raises(ConfigError, match=r"skippr-assets\[s3\]"):
        folder.sync(folder.table(), path="s3://shop/changes")
