"""A loopback file server that can misbehave, and runs laid out as the centres publish them."""

import json
import threading
import time
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import eccodes
import numpy as np

from tests.loading import graphs


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path  # a proxy is sent the whole URL
        server.requests.append(path)
        file = server.folder / path.lstrip("/")
        server.times.append(time.monotonic())
        header = "Proxy-Authorization" if "://" in self.path else "Authorization"
        if server.login and self.headers[header] != f"Basic {b64encode(server.login).decode()}":
            return self.send_error(407 if "://" in self.path else 401)
        if server.fails(path):
            return self.send_error(server.status)
        if not file.is_file():
            return self.send_error(404)
        size, wanted = file.stat().st_size, server.has_ranges and self.headers["Range"]
        first, last = wanted.removeprefix("bytes=").split("-") if wanted else (0, "")
        start, stop = int(first), min(int(last) + 1, size) if last else size
        if wanted and start >= size:
            return self.send_error(416)
        self.send_response(206 if wanted else 200)
        if wanted:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        with file.open("rb") as stream:
            stream.seek(start)
            body = stream.read(stop - start)[: server.cuts(path)]
        server.sent.append(len(body))
        return self.wfile.write(body)

    def send_response(self, code, message=None):
        super().send_response(code, message)
        if code == self.server.status and self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)

    def log_message(self, *_):
        pass


@contextmanager
def serve(folder):
    """Serves the folder at `.url`, and lists the `.requests`, their `.times` and the bytes `.sent`.

    It answers `.status`, with any `.retry_after`, where `.fails(path)`, and hangs up after
    `.cuts(path)` bytes. With a `.login` like b"user:password", it serves nobody else.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as http:
        http.url, http.folder = f"http://127.0.0.1:{http.server_port}", folder
        http.requests, http.sent, http.has_ranges = [], [], True
        http.fails, http.cuts = lambda path: False, lambda path: None
        http.times, http.status, http.retry_after, http.login = [], 503, None, None
        http.socket.listen(128)
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield http
        finally:
            http.shutdown()


GRAVITY = 9.80665
# ECMWF's name and GFS's, with GFS's level.
NAMES = {
    "msl": ("msl", "PRMSL:mean sea level"),
    "u10": ("10u", "UGRD:10 m above ground"),
    "v10": ("10v", "VGRD:10 m above ground"),
    "t2m": ("2t", "TMP:2 m above ground"),
    "z": ("gh", "HGT"),
    "q": ("q", "SPFH"),
    "r": ("r", "RH"),
    "t": ("t", "TMP"),
    "u": ("u", "UGRD"),
    "v": ("v", "VGRD"),
    "z itself": ("z", None),
    "u100": ("100u", "UGRD:100 m above ground"),
    "v100": ("100v", "VGRD:100 m above ground"),
    "tcwv": ("tcwv", "PWAT:entire atmosphere (considered as a single layer)"),
    "tcc": ("tcc", "TCDC:entire atmosphere"),
    "siconc": ("ci", "ICEC:surface"),
    "skt": ("skt", "TMP:surface"),
    "o3": ("o3", "O3MR"),
}
# The further fields of GFS: GRIB 2's discipline, category, number and kind of level, and a value.
GFS_CODES = {
    "u100": (0, 2, 2, 103, 12),
    "v100": (0, 2, 3, 103, -7),
    "tcwv": (0, 1, 3, 200, 30),
    "tcc": (0, 6, 1, 10, 40),
    "siconc": (10, 2, 0, 1, 0.25),
    "skt": (0, 0, 0, 1, 285),
    "o3": (0, 14, 192, 100, 2e-6),
}
# The last of them is needed, since an index of GFS does not say where the last message ends.
FIELDS = [*graphs.fields([], "rzqtuv", graphs.FROM_THE_GROUND), *graphs.PANGU_ORDER[:4]]


def synthetic_map(name, level, run, shape):
    """From 90°N and 0°E, and different for each field, run and point."""
    mean, std = graphs.climate(name, level)
    rows, columns = np.indices(shape) * 2 * np.pi / np.array(shape)[:, None, None]
    return mean + std * np.sin(rows + run.hour + run.day) * np.cos(columns + 1)


def _message(service, name, level, run, shape):
    is_ifs, (rows, columns) = service == "ifs", shape
    handle = eccodes.codes_grib_new_from_samples(f"regular_ll_{'pl' if level else 'sfc'}_grib2")
    west = 180 if is_ifs else 0
    keys = {
        "centre": "ecmf" if is_ifs else "kwbc",
        "dataDate": int(f"{run:%Y%m%d}"),
        "dataTime": 100 * run.hour,
        "Ni": columns,
        "Nj": rows,
        "latitudeOfFirstGridPointInDegrees": 90,
        "latitudeOfLastGridPointInDegrees": -90,
        "longitudeOfFirstGridPointInDegrees": west,
        "longitudeOfLastGridPointInDegrees": (west - 360 / columns) % 360,
        "iDirectionIncrementInDegrees": 360 / columns,
        "jDirectionIncrementInDegrees": 180 / (rows - 1),
        "shortName": "prmsl" if name == "msl" and not is_ifs else NAMES[name][0],
        "bitsPerValue": 16,
    } | ({"level": level} if level else {})
    if name in GFS_CODES:
        *codes, constant = GFS_CODES[name]
        del keys["shortName"]
        names = "discipline", "parameterCategory", "parameterNumber", "typeOfFirstFixedSurface"
        keys |= dict(zip(names, codes, strict=True)) | ({"level": 100} if "100" in name else {})
        values = np.full(shape, float(constant))
    else:
        values = synthetic_map(name.split()[0], level, run, shape) / (GRAVITY if name == "z" else 1)
    for key, value in keys.items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_values(handle, np.roll(values, columns // 2 * is_ifs, 1).ravel())
    message = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return message


def publish_run(folder, service, run, shape=(5, 8), fields=FIELDS, stream="oper"):
    """Write a synthetic run and its index, and return both paths."""
    if service == "ifs":
        name = f"{run:%Y%m%d%H%M%S}-0h-{stream}-fc.grib2"
        path = folder / f"{run:%Y%m%d}" / f"{run:%H}z" / "ifs" / "0p25" / stream / name
        index = path.with_suffix(".index")
    else:
        name = f"gfs.t{run:%H}z.pgrb2.0p25.f000"
        path = folder / f"gfs.{run:%Y%m%d}" / f"{run:%H}" / "atmos" / name
        index = path.with_name(f"{name}.idx")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as messages, index.open("w") as lines:
        for number, (name, level) in enumerate(fields, 1):
            offset, (ifs, gfs) = messages.tell(), NAMES[name]
            length = messages.write(_message(service, name, level, run, shape))
            entry = {"step": "0", "levtype": "pl" if level else "sfc", "param": ifs}
            entry |= {"levelist": str(level)} if level else {}
            where = f"{gfs}:{level} mb" if level else gfs
            if service == "ifs":
                print(json.dumps(entry | {"_offset": offset, "_length": length}), file=lines)
            else:
                print(f"{number}:{offset}:d={run:%Y%m%d%H}:{where}:anl:", file=lines)
    return path, index
