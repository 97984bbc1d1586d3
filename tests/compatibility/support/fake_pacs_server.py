"""A DICOMweb server on the loopback interface that answers every search with one match."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from pydicom.dataset import Dataset


class SearchHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        match = Dataset()
        match.StudyInstanceUID = "1.9"
        match.SeriesInstanceUID = "1.2.3"
        match.Modality = "CT"
        match.ModalitiesInStudy = "CT"
        body = json.dumps([match.to_json_dict()]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/dicom+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serve_fake_pacs() -> Iterator[str]:
    """Yield the URL of a running server."""
    with HTTPServer(("127.0.0.1", 0), SearchHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
