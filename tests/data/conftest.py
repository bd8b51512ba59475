import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from weatherzoo.data.readers.stored import StoredField


@pytest.fixture
def reads(monkeypatch):
    """The variable and the number of maps of each read from a source."""
    made, read = [], StoredField.read

    def counted(field, times, members, levels):
        made.append((field.name, len(times) * len(members) * len(levels)))
        return read(field, times, members, levels)

    monkeypatch.setattr(StoredField, "read", counted)
    return made


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.fails(self.path):
            self.send_error(503)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path` at `.url` on the loopback, and answers 503 where `.fails(path)` says."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=tmp_path)) as http:
        http.url = f"http://127.0.0.1:{http.server_port}"
        http.requests, http.fails = [], lambda path: False
        http.socket.listen(128)
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http
        http.shutdown()
