"""A stand-in for TF Serving's REST API on loopback, which runs a real export."""

import base64
import contextlib
import http.server
import json
import threading

import tensorflow as tf


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        images = [base64.b64decode(one["b64"], validate=True) for one in body["instances"]]
        self.server.requests.append(images)
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "silence":
            self.server.closing.wait()
        elif fault != "hang up":
            status, text = fault or self._predict(
                body.get("signature_name", "serving_default"), images
            )
            self.send_response(status)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def _predict(self, name, images):
        if self.path not in ("/v1/models/mtsm:predict", "/v1/models/mtsm/versions/1:predict"):
            return 404, json.dumps({"error": "Servable not found for request: Latest(other)"})
        outputs = self.server.model.signatures[name](image_bytes=tf.constant(images))
        columns = (value.numpy().tolist() for value in outputs.values())
        rows = [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
        return 200, json.dumps({"predictions": rows}, default=bytes.decode)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(model):
    """Yield a server with its `url`, the `requests` that it got, and `faults` to play first."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.model, server.requests, server.faults = model, [], []
        server.url, server.closing = f"http://127.0.0.1:{server.server_port}", threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
