#!/bin/bash
# Makes a git repository and one package each for pip, npm and cargo in this folder, and serves them over TLS on
# loopback as packages.test. It prints the port.
set -euo pipefail

key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2)
openssl req -x509 "${key[@]}" -subj /CN=test-ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.crt
openssl req -x509 "${key[@]}" -subj /CN=packages.test -CA ca.crt -CAkey ca.key -keyout site.key -out site.crt \
  -addext subjectAltName=DNS:packages.test -addext basicConstraints=CA:FALSE

git init -q source && touch source/file && git -C source add . && git -C source commit -qm first
git clone -q --bare source repo.git && git -C repo.git update-server-info

mkdir -p simple/demo demo-1.0.dist-info package demo-1.0.0/src index/de/mo
touch demo.py demo-1.0.dist-info/RECORD demo-1.0.0/src/lib.rs
printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n' > demo-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > demo-1.0.dist-info/WHEEL
python3 -m zipfile -c simple/demo/demo-1.0-py3-none-any.whl demo.py demo-1.0.dist-info

echo '{"name": "demo", "version": "1.0.0"}' > package/package.json
tar czf demo.tgz package

printf '[package]\nname = "demo"\nversion = "1.0.0"\n' > demo-1.0.0/Cargo.toml
tar czf demo.crate demo-1.0.0
echo "{\"name\":\"demo\",\"vers\":\"1.0.0\",\"deps\":[],\"features\":{},\"cksum\":\"$(sha256sum demo.crate | cut -c1-64)\"}" \
  > index/de/mo/demo

exec python3 -c '
import http.server, json, ssl
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("site.crt", "site.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
with open("index/config.json", "w") as config:
    json.dump({"dl": "https://packages.test:%d/{crate}.crate" % server.server_port}, config)
print(server.server_port, flush=True)
server.serve_forever()
'
