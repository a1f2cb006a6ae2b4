"""The few calls of Google Cloud Storage's JSON API that gcsfs makes for us, served on loopback."""

import contextlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.s3 import HOST


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def entry(self, key):
        return {"name": key, "bucket": "tests", "size": str(len(self.server.objects[key]))}

    def listing(self, prefix="", delimiter="", **_):
        keys = sorted(key for key in self.server.objects if key.startswith(prefix))
        deeper = [key for key in keys if delimiter and delimiter in key[len(prefix) :]]
        folders = {prefix + key[len(prefix) :].split(delimiter)[0] + delimiter for key in deeper}
        return {"items": [self.entry(k) for k in keys if k not in deeper], "prefixes": [*folders]}

    def answer(self):
        url, objects = urlsplit(self.path), self.server.objects
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = [unquote(part) for part in url.path.partition("/b/tests/o")[2].split("/")[1:]]
        match self.command, route:
            case "GET", []:
                self.reply(self.listing(**dict(parse_qsl(url.query))))
            case "POST", []:
                metadata, content = re.match(
                    rb"(?s).*?\n\n(.*?)\n--.*?\n\n(.*)\n--\w+--", body
                ).groups()
                objects[key := json.loads(metadata)["name"]] = content
                self.reply(self.entry(key))
            case _, [key, *_] if key not in objects:
                self.reply({"error": {"code": 404, "message": "No such object"}}, 404)
            case "GET", [key] if "alt=media" in url.query:
                start, end = self.headers.get("Range", "bytes=0-")[6:].split("-")
                self.reply(objects[key][int(start) : int(end) + 1 if end else None])
            case "GET", [key]:
                self.reply(self.entry(key))
            case "DELETE", [key]:
                del objects[key]
                self.reply({})
            case "POST", [key, "moveTo", "o", target]:
                objects[target] = objects.pop(key)
                self.reply(self.entry(target))
            case "POST", [key, "rewriteTo", *_, target]:
                objects[target] = objects[key]
                self.reply({"done": True, "resource": self.entry(target)})

    do_GET = do_POST = do_DELETE = answer


@contextlib.contextmanager
def serving():
    """The options with which gcsfs reaches a new, empty bucket named `tests`."""
    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.objects = {}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            endpoint = f"http://{HOST}:{server.server_port}"
            yield {"endpoint_url": endpoint, "token": "anon", "project": "tests"}
        finally:
            server.shutdown()
