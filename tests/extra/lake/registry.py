"""A mock of Confluent's Schema Registry, which prints its port.

Usage: registry.py FOLDER [CERTIFICATES [mutual]]

Files in FOLDER control it:

- While `down` exists, it answers 503.
- While `hung` exists, it does not answer.
- `authorization` holds the only Authorization header that it accepts.
- While `no-guids` exists, it lacks the path for GUIDs, as older registries do.
- `contexts` maps subjects to the schemas that they have in contexts of their own, each with the id 1.

It appends the path of each GET request to the file `asked`.
"""

import json
import ssl
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

folder = Path(sys.argv[1])
schemas = []
subjects = {}


class Registry(BaseHTTPRequestHandler):
    def answer(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def refuse(self, code):
        self.answer(int(str(code)[:3]), {"error_code": code, "message": "no"})

    def names(self):
        return [unquote(name) for name in urlsplit(self.path).path.split("/")[1:]]

    def version(self, subject, number):
        own = subjects[subject][number - 1]
        return {**schemas[own - 1], "subject": subject, "version": number, "id": own, "guid": str(uuid.UUID(int=own))}

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        schema = {key: body[key] for key in ("schema", "schemaType", "references") if body.get(key)}
        if schema not in schemas:
            schemas.append(schema)
        own = schemas.index(schema) + 1
        subject = self.names()[1]
        if own not in subjects.setdefault(subject, []):
            subjects[subject].append(own)
        self.answer(200, self.version(subject, subjects[subject].index(own) + 1))

    def do_GET(self):
        with (folder / "asked").open("a") as asked:
            print(self.path, file=asked)
        while (folder / "hung").exists():
            time.sleep(0.1)
        authorization = folder / "authorization"
        contexts = json.loads((folder / "contexts").read_text()) if (folder / "contexts").exists() else {}
        [asked_subject] = parse_qs(urlsplit(self.path).query).get("subject", [None])
        match self.names():
            case _ if (folder / "down").exists():
                self.refuse(503)
            case _ if authorization.exists() and self.headers["Authorization"] != authorization.read_text():
                self.refuse(401)
            case ["schemas", "ids", "1"] if asked_subject in contexts:
                self.answer(200, {"schema": json.dumps(contexts[asked_subject])})
            case ["schemas", "ids", own] if 0 < int(own) <= len(schemas):
                self.answer(200, schemas[int(own) - 1])
            case ["schemas", "ids", own] if int(own) < 2**31:
                self.refuse(40403)
            case ["schemas", "guids", guid] if not (folder / "no-guids").exists():
                own = uuid.UUID(guid).int
                self.answer(200, schemas[own - 1]) if 0 < own <= len(schemas) else self.refuse(40403)
            case ["subjects", subject, "versions", number] if subject in subjects:
                self.answer(200, self.version(subject, int(number)))
            case ["subjects", _, "versions", _]:
                self.refuse(40401)
            case _:
                self.refuse(404)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Registry)
if sys.argv[2:]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(Path(sys.argv[2], "server.both"))
    tls.load_verify_locations(Path(sys.argv[2], "ca.pem"))
    tls.verify_mode = ssl.CERT_REQUIRED if sys.argv[3:] else ssl.CERT_NONE
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
print(server.server_port, flush=True)
server.serve_forever()
