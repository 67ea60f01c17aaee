"""A registry on loopback with one tiny image. It prints the image's name, and holds the layer back until `go` exists."""

import hashlib
import http.server
import io
import json
import os
import platform
import tarfile
import time

blobs = {}


def stored(kind, content):
    digest = "sha256:" + hashlib.sha256(content).hexdigest()
    blobs[digest] = (f"application/vnd.oci.image.{kind}", content)
    return {"mediaType": blobs[digest][0], "digest": digest, "size": len(content)}


archive = io.BytesIO()
with tarfile.open(fileobj=archive, mode="w") as tar:
    tar.addfile(tarfile.TarInfo(os.urandom(8).hex()))
layer = stored("layer.v1.tar", archive.getvalue())
machine = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
config = {"architecture": machine, "os": "linux", "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}
parts = {"schemaVersion": 2, "config": stored("config.v1+json", json.dumps(config).encode()), "layers": [layer]}
manifest = stored("manifest.v1+json", json.dumps(parts).encode())


class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.split("/")[-1]
        kind, content = blobs.get(name, ("application/json", b"{}"))
        while name == layer["digest"] and not os.path.exists("go"):
            time.sleep(0.02)
        self.send_response(200 if name in blobs or not name else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry)
print(f"127.0.0.1:{server.server_port}/tiny@{manifest['digest']}", flush=True)
server.serve_forever()
