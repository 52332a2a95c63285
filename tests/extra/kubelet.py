"""A fake scheduler and kubelet for kubernetes.rs, which runs each Pod's container as a process.

Usage: KUBECONFIG=... kubelet.py DIR. It ends, and ends its Pods, when its standard input does.

- The image `x` is the folder DIR/images/x, in which the container's command is looked up.
- Projected ConfigMaps and Secrets are written to a folder, whose path replaces the mount's in the arguments.
- Each Pod gets a loopback address, which replaces 0.0.0.0 in the arguments. The API server knows the Pod by an address
  from a range for documentation, and reaches it through the proxy here.
- Readiness probes, restarts, termination messages and logs work. Limits, users and liveness probes are ignored.
"""

import base64
import http.client
import http.server
import itertools
import json
import os
import re
import signal
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

NODE = "fake-node"
PROXY_PORT = 16080
HOME = Path(sys.argv[1])
KUBECONFIG = Path(os.environ["KUBECONFIG"])
NUMBERS = itertools.cycle(range(2, 250))
pods: dict[str, "Pod"] = {}


def api(method: str, path: str, body: Json | None = None) -> Json | None:
    """Calls the API server. Returns None if the object does not exist (404) or exists already (409)."""
    [(port, token)] = re.findall(r'127.0.0.1:(\d+)".*token: "(\w+)"', KUBECONFIG.read_text(), re.DOTALL)
    trust = ssl.create_default_context(cafile=KUBECONFIG.with_name("tls.crt"))
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    connection = http.client.HTTPSConnection("127.0.0.1", int(port), context=trust, timeout=30)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
    connection.request(method, f"/api/v1/{path}", body and json.dumps(body), headers)
    response = connection.getresponse()
    answer = json.load(response)
    if response.status >= 300 and response.status not in (404, 409):
        raise OSError(f"{method} {path}: {answer}")
    return answer if response.status < 300 else None


def get(host: str, port: int, path: str) -> tuple[int, bytes]:
    try:
        connection = http.client.HTTPConnection(host, port, timeout=5)
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()
    except (OSError, http.client.HTTPException) as error:
        return 502, str(error).encode()


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class CannotStart(Exception):
    """A container cannot start. The arguments are Kubernetes' reason and a message."""


class Pod:
    """A Pod whose one container runs as a local process."""

    def __init__(self, pod: Json) -> None:
        self.name = pod["metadata"]["name"]
        self.namespace = pod["metadata"]["namespace"]
        self.path = f"namespaces/{self.namespace}/pods/{self.name}"
        self.spec = pod["spec"]
        self.container = pod["spec"]["containers"][0]
        number = next(NUMBERS)
        self.address = f"192.0.2.{number}"
        self.real_address = f"127.0.77.{number}"
        self.folder = HOME / "pods" / self.name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "log"
        self.process: subprocess.Popen[bytes] | None = None
        self.state: Json = {}
        self.last_state: Json = {}
        self.starts = 0
        self.start_at = 0.0
        self.kill_at: float | None = None
        self.reported: object = None

    def data(self, kind: str, reference: Json) -> dict[str, str]:
        found = api("GET", f"namespaces/{self.namespace}/{kind}s/{reference['name']}")
        if found is None and not reference.get("optional"):
            raise CannotStart("CreateContainerConfigError", f'{kind} "{reference["name"]}" not found')
        data = (found or {}).get("data", {})
        return {key: base64.b64decode(value).decode() for key, value in data.items()} if kind == "secret" else data

    def start(self) -> None:
        program = HOME / "images" / self.container["image"] / self.container["command"][0].lstrip("/")
        if not program.exists():
            raise CannotStart("ErrImagePull", f"there is no image {self.container['image']}")
        arguments = [argument.replace("0.0.0.0", self.real_address) for argument in self.container["args"]]
        mounts = {}
        for mount in self.container["volumeMounts"]:
            [volume] = [volume for volume in self.spec["volumes"] if volume["name"] == mount["name"]]
            folder = self.folder / volume["name"]
            folder.mkdir(exist_ok=True)
            for source in volume.get("projected", {}).get("sources", []):
                [(kind, reference)] = source.items()
                for name, content in self.data(kind.lower(), reference).items():
                    (folder / name).write_text(content)
            mounts[mount["mountPath"]] = str(folder)
        mounted = re.compile(f"(?<==)({'|'.join(map(re.escape, mounts))})(?=/)")
        arguments = [mounted.sub(lambda path: mounts[path[0]], argument) for argument in arguments]
        variables = {"PATH": os.environ["PATH"]}
        for source in self.container["envFrom"]:
            variables |= self.data("secret", source["secretRef"])
        for variable in self.container.get("env", []):
            variables[variable["name"]] = mounts.get(variable["value"], variable["value"])
        with self.log.open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen([program, *arguments], env=variables, cwd="/", **streams)
        (self.folder / "pid").write_text(str(self.process.pid))
        self.starts = self.starts + 1
        self.state = {"running": {"startedAt": now()}}

    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def keep_running(self) -> None:
        if self.process and not self.is_running():
            code = self.process.returncode
            output = self.log.read_text(errors="replace")[-2048:]
            ending = {"exitCode": code if code >= 0 else 128 - code, "reason": "Error", "message": output}
            self.last_state = {"terminated": ending}
            self.state = {"waiting": {"reason": "CrashLoopBackOff"}}
            self.process = None
            self.start_at = time.monotonic() + self.starts
        if not self.process and time.monotonic() >= self.start_at:
            try:
                self.start()
            except CannotStart as refusal:
                self.state = {"waiting": {"reason": refusal.args[0], "message": refusal.args[1]}}

    def is_ready(self) -> bool:
        probe = self.container["readinessProbe"]["httpGet"]
        [port] = [port["containerPort"] for port in self.container["ports"] if port["name"] == probe["port"]]
        return self.is_running() and get(self.real_address, port, probe["path"])[0] == 200

    def report(self) -> None:
        is_ready = self.is_ready()
        container = {
            "name": self.container["name"],
            "image": self.container["image"],
            "imageID": "",
            "ready": is_ready,
            "restartCount": max(self.starts - 1, 0),
            "state": self.state,
            "lastState": self.last_state,
        }
        if container != self.reported:
            ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now()}
            status = {"phase": "Running", "podIP": self.address, "conditions": [ready]}
            api("PATCH", f"{self.path}/status", {"status": status | {"containerStatuses": [container]}})
            self.reported = container

    def stop(self, grace: int) -> None:
        if not self.process or not self.is_running():
            api("DELETE", self.path, {"gracePeriodSeconds": 0})
        elif self.kill_at is None:
            self.kill_at = time.monotonic() + grace
            self.process.terminate()
        elif time.monotonic() > self.kill_at:
            self.kill()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


class Handler(http.server.BaseHTTPRequestHandler):
    """Answers both as the API server's proxy, and as the kubelet that it asks for logs."""

    def do_GET(self) -> None:
        # A proxied request keeps the API server's host, so only this header names the Pod.
        proxied = re.fullmatch(r"/api/v1/(.*):(\d+)/proxy(/.*)", self.headers.get("X-Forwarded-Uri", ""))
        status = 404
        body = b"no such Pod"
        for pod in list(pods.values()):
            if proxied and proxied[1] == pod.path:
                query = "".join(self.path.partition("?")[1:])
                status, body = get(pod.real_address, int(proxied[2]), proxied[3] + query)
            elif self.path.startswith(f"/containerLogs/{pod.namespace}/{pod.name}/"):
                status = 200
                body = pod.log.read_bytes()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def serve(port: int, has_tls: bool) -> int:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler)
    if has_tls:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(KUBECONFIG.with_name("tls.crt"), KUBECONFIG.with_name("tls.key"))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def sync() -> None:
    listed = {pod["metadata"]["uid"]: pod for pod in (api("GET", "pods") or {})["items"]}
    for uid in pods.keys() - listed.keys():
        pods.pop(uid).kill()
    for uid, pod in listed.items():
        metadata = pod["metadata"]
        own = pods[uid] = pods.get(uid) or Pod(pod)
        if "deletionTimestamp" in metadata:
            own.stop(metadata["deletionGracePeriodSeconds"])
        elif "nodeName" not in pod["spec"]:
            api("POST", f"{own.path}/binding", {"metadata": {"name": own.name}, "target": {"name": NODE}})
        else:
            own.keep_running()
            own.report()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    serve(PROXY_PORT, has_tls=False)
    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": serve(0, has_tls=True)}},
    }
    api("POST", "nodes", {"metadata": {"name": NODE}})
    api("PATCH", f"nodes/{NODE}/status", {"status": status})
    tests = threading.Thread(target=sys.stdin.read, daemon=True)
    tests.start()
    print("ready", flush=True)
    try:
        while tests.is_alive():
            try:
                sync()
            except OSError as error:
                print(error, file=sys.stderr)
            time.sleep(0.3)
    finally:
        for pod in pods.values():
            pod.kill()


main()
