import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from pydicom.dataset import FileMetaDataset
from pydicom.uid import Comprehensive3DSRStorage, ExplicitVRLittleEndian

from napari_lungai.core.errors import Refusal
from napari_lungai.io.pacs.client import PacsClient
from napari_lungai.io.pacs.dicomweb import DicomWebServer
from support.dicom_factory import make_dataset

INSTANCE_UID = "1.2.3.4"
JSON_WITH_CHARSET = "application/dicom+json; charset=utf-8"
STORED_XML = f"""<NativeDicomModel>
<DicomAttribute tag="00081199" vr="SQ" keyword="ReferencedSOPSequence"><Item number="1">
<DicomAttribute tag="00081155" vr="UI" keyword="ReferencedSOPInstanceUID">
<Value number="1">{INSTANCE_UID}</Value></DicomAttribute></Item></DicomAttribute>
</NativeDicomModel>"""


def build_response(keyword, uid=INSTANCE_UID):
    return json.dumps(
        make_dataset(**{keyword: [make_dataset(ReferencedSOPInstanceUID=uid)]}).to_json_dict()
    )


def send_report(status, content_type, body):
    """Send an SR to a local server with a fixed response, and return the request bodies."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    report = make_dataset(
        SOPClassUID=Comprehensive3DSRStorage, SOPInstanceUID=INSTANCE_UID, Modality="SR"
    )
    report.file_meta = FileMetaDataset()
    report.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            PacsClient(DicomWebServer(f"http://127.0.0.1:{server.server_port}")).store_datasets(
                [report]
            )
        finally:
            server.shutdown()
    return requests


@pytest.mark.parametrize(
    ("status", "content_type", "body", "message"),
    [
        (200, "text/html", "<html>Sign in</html>", "does not confirm"),
        (200, "application/dicom+json", "", "does not confirm"),
        (200, JSON_WITH_CHARSET, build_response("ReferencedSOPSequence", "9"), "does not confirm"),
        (202, JSON_WITH_CHARSET, build_response("FailedSOPSequence"), "would not store the SR"),
    ],
    ids=["sign-in page", "empty body", "another instance", "failure with charset"],
)
def test_send_unconfirmed_instance_is_refused(status, content_type, body, message):
    with pytest.raises(Refusal, match=message):
        send_report(status, content_type, body)


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        (JSON_WITH_CHARSET, build_response("ReferencedSOPSequence")),
        ("Application/DICOM+XML;charset=UTF-8", STORED_XML),
    ],
    ids=["json", "xml"],
)
def test_send_confirmation_with_charset_is_accepted(content_type, body):
    (request,) = send_report(200, content_type, body)
    assert INSTANCE_UID.encode() in request
