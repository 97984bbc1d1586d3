"""A fake of the Imaging Data Commons' S3 bucket, on the loopback interface."""

from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, urlparse

import numpy as np

from napari_lungai.core.geometry import Geometry
from support.synthetic_data import write_dicom_slices

S3_NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"


class FakeS3Server(ThreadingHTTPServer):
    """Serves one synthetic series under any prefix.

    Files in `failing_names` get status 503, and those in `truncated_names` lose their last byte.
    """

    def __init__(self, directory, slice_count):
        super().__init__(("127.0.0.1", 0), FakeS3RequestHandler)
        geometry = Geometry((16, 16, slice_count), (1.0, 1.0, 2.5))
        self.hu = np.random.default_rng(0).integers(-1000, 100, geometry.shape_zyx)
        self.files = {path.name: path for path in write_dicom_slices(directory, self.hu, geometry)}
        self.served_names = []
        self.failing_names = set()
        self.truncated_names = set()


class FakeS3RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlparse(self.path)
        name = PurePosixPath(url.path).name
        if prefixes := parse_qs(url.query).get("prefix"):
            self.send_listing(prefixes[0])
        elif name in self.server.failing_names:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
        else:
            self.server.served_names.append(name)
            content = self.server.files[name].read_bytes()
            self.send_body(content[:-1] if name in self.server.truncated_names else content)

    def send_listing(self, prefix):
        entries = "".join(
            f"<Contents><Key>{prefix}{name}</Key><Size>{path.stat().st_size}</Size></Contents>"
            for name, path in self.server.files.items()
        )
        listing = f'<ListBucketResult xmlns="{S3_NAMESPACE}">{entries}</ListBucketResult>'
        self.send_body(listing.encode())

    def send_body(self, body):
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
