"""What stands before a hosted Prometheus: it checks a request's credentials, and passes the body on."""

import contextlib
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from lab.cloud import account
from lab.prometheus import Prometheus

REGION = "eu-north-1"


@dataclass
class Gateway:
    prometheus: Prometheus
    url: str = ""
    token: str | None = None
    """Without one, a request must be signed by tick for Amazon's service in `REGION`."""
    hangs: bool = False
    requests: int = 0
    closing: threading.Event = field(default_factory=threading.Event)

    def answer(self, headers: Message, body: bytes) -> tuple[int, str]:
        self.requests += 1
        if self.hangs:
            self.closing.wait()
            return 503, ""
        given = headers.get("Authorization", "")
        if not (given == f"Bearer {self.token}" if self.token else given == self._signed(headers, body)):
            return 401, f"not accepted: {given}"
        if (headers["Content-Encoding"], headers["X-Prometheus-Remote-Write-Version"]) != ("snappy", "0.1.0"):
            return 415, ""
        self.prometheus.post("write", body)
        return 200, ""

    def _signed(self, headers: Message, body: bytes) -> str:
        """The Authorization header that botocore gives the same request."""
        names = re.findall(r"SignedHeaders=([^,]*)", headers.get("Authorization", "") + ",SignedHeaders=")[0]
        signed = {name: headers[name] for name in names.split(";") if name}
        request = AWSRequest("POST", self.url, signed, body)
        request.context["timestamp"] = headers.get("X-Amz-Date", "")
        signer = SigV4Auth(Credentials(account.ACCESS_KEYS["tick"], account.SECRET_KEY), "aps", REGION)
        signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        return f"AWS4-HMAC-SHA256 Credential={signer.scope(request)}, SignedHeaders={names}, Signature={signature}"


@contextlib.contextmanager
def running(prometheus: Prometheus) -> Iterator[Gateway]:
    gateway = Gateway(prometheus)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            status, text = gateway.answer(self.headers, self.rfile.read(int(self.headers["Content-Length"])))
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        gateway.url = f"http://127.0.0.1:{server.server_port}/workspaces/ws-1/api/v1/remote_write"
        threading.Thread(target=server.serve_forever).start()
        try:
            yield gateway
        finally:
            gateway.closing.set()
            server.shutdown()
