"""SSO profiles and credential processes, against one server that stands in for every AWS service and the cluster."""

import hashlib
import json
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from lab import tools
from lab.common import Json
from lab.processes import own_environment

# Every secret has this in it, and no output may.
SECRET = "s3cret"
KEYS = Credentials("dummy", f"{SECRET}-key", f"{SECRET}-session")
START_URL = "https://sso.invalid/start"
MARKER = "page/2 +="
PAST, FUTURE = "2020-01-01T00:00:00Z", "2100-01-01T00:00:00Z"
ROLE = "sso_account_id = 123456789012\nsso_role_name = Admin\n"
PORTAL = f"sso_start_url = {START_URL}\nsso_region = eu-north-1\n"
# Each profile's settings, and the name under which `aws sso login` keeps its token.
SSO = {
    "legacy": (f"{ROLE}{PORTAL}", START_URL),
    "session": (f"{ROLE}sso_session = work\n[sso-session work]\n{PORTAL}", "work"),
}
PRINTED = {"Version": 1, "AccessKeyId": KEYS.access_key, "SecretAccessKey": KEYS.secret_key, "SessionToken": KEYS.token}


class Server(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls: list[str] = []
        self.cluster_status = 403


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        name, status, answer = self.answer(body)
        self.server.calls.append(name)
        self.send_response(status)
        if "__type" in answer:
            self.send_header("x-amzn-errortype", answer["__type"])
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST

    def answer(self, body: bytes) -> tuple[str, int, Json]:
        url = urlsplit(self.path)
        if url.path == "/token":
            if json.loads(body)["refreshToken"] != f"{SECRET}-refresh":
                return "refresh", 400, {"__type": "InvalidGrantException"}
            return "refresh", 200, {"accessToken": f"{SECRET}-valid", "expiresIn": 3600}
        if url.path == "/federation/credentials":
            if self.headers["x-amz-sso_bearer_token"] != f"{SECRET}-valid":
                return "sso", 401, {"__type": "UnauthorizedException", "message": "Session token not found or invalid"}
            keys = {"accessKeyId": KEYS.access_key, "secretAccessKey": KEYS.secret_key, "sessionToken": KEYS.token}
            return "sso", 200, {"roleCredentials": keys | {"expiration": int(time.time() + 3600) * 1000}}
        if url.path.startswith(("/api", "/version")):
            return "kubernetes", self.server.cluster_status, {}
        service = self.headers["authorization"].split("/")[3]
        if not self.is_signed(service, body):
            return service, 403, {"__type": "InvalidSignatureException"}
        if service == "lambda" and parse_qs(url.query) != {"Marker": [MARKER]}:
            strangers = [{}, {"Environment": {"Variables": {"PASSWORD": SECRET}}}]
            return service, 200, {"Functions": strangers, "NextMarker": MARKER}
        variables = {"TENON_CLUSTER": "prod", "TENON_TABLE": "second-page"}
        answers: dict[str, Json] = {
            "lambda": {"Functions": [{"Environment": {"Variables": variables}}], "NextMarker": None},
            "eks": {"cluster": {"endpoint": self.server.url}},
            "dynamodb": {},
        }
        return service, 200, answers[service]

    def is_signed(self, service: str, body: bytes) -> bool:
        names = self.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
        request = AWSRequest(self.command, self.server.url + self.path, {n: self.headers[n] for n in names}, body)
        request.context["timestamp"] = self.headers["x-amz-date"]
        auth = SigV4Auth(KEYS, service, "eu-west-1")
        signature = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
        return self.headers["authorization"].endswith(signature) and self.headers["x-amz-security-token"] == KEYS.token


@dataclass
class User:
    home: Path
    server: Server

    def configure(self, settings: str) -> None:
        (self.home / ".aws/config").write_text(f"[profile prod]\nregion = eu-west-1\n{settings}")

    def log_in(self, kind: str, token: str, expires: str, **more: str) -> None:
        settings, name = SSO[kind]
        self.configure(settings)
        cached = {"accessToken": f"{SECRET}-{token}", "expiresAt": expires, "region": "eu-north-1"} | more
        (self.home / f".aws/sso/cache/{hashlib.sha1(name.encode()).hexdigest()}.json").write_text(json.dumps(cached))

    def use_process(self, script: str) -> None:
        (self.home / "process").write_text(f"echo >>{self.home}/runs\n{script}")
        self.configure(f"credential_process = sh {self.home}/process {SECRET}-argument")

    def process_runs(self) -> int:
        return len((self.home / "runs").read_text())

    def run(self, command: str) -> subprocess.CompletedProcess[str]:
        variables = {name: value for name, value in own_environment().items() if not name.startswith("TENON_")}
        variables |= {"HOME": str(self.home), "KUBECONFIG": str(self.home / "kubeconfig"), "AWS_PROFILE": "prod"}
        variables |= {"AWS_ENDPOINT_URL": self.server.url, "AWS_EC2_METADATA_DISABLED": "true"}
        arguments = [str(tools.binaries() / "tenon"), *command.split()]
        done = subprocess.run(arguments, env=variables, input="", text=True, capture_output=True, timeout=120)
        assert SECRET not in done.stdout + done.stderr
        return done

    def assert_pauses(self) -> None:
        """That takes signed calls to Lambda and EKS, and the SDK's to DynamoDB."""
        done = self.run("pause --context prod")
        assert done.stdout.startswith("second-page pauses"), done.stderr
        assert {"lambda", "eks", "dynamodb"} <= set(self.server.calls)

    def assert_told(self, cause: str, remedy: str) -> None:
        for command in (
            "pause --table any",
            "pause --context prod",
            "commitments",
            "doctor",
            "doctor --preflight prod",
        ):
            done = self.run(command)
            assert done.returncode == 1, command
            assert all(words in done.stdout + done.stderr for words in (cause, remedy)), done
        assert set(self.server.calls) <= {"sso", "refresh", "kubernetes"}


@pytest.fixture
def user(tmp_path: Path) -> Iterator[User]:
    with Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (tmp_path / ".aws/sso/cache").mkdir(parents=True)
        kubeconfig = {
            "clusters": [{"name": "prod", "cluster": {"server": server.url}}],
            "contexts": [{"name": "prod", "context": {"cluster": "prod"}}],
            "current-context": "prod",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        yield User(tmp_path, server)
        server.shutdown()


def refreshable(token: str) -> dict[str, str]:
    client = {"clientId": "id", "clientSecret": f"{SECRET}-client", "registrationExpiresAt": FUTURE}
    return client | {"refreshToken": f"{SECRET}-{token}"}


@pytest.mark.parametrize("kind", SSO)
def test_one_sso_login_serves_every_call(user: User, kind: str) -> None:
    user.log_in(kind, "valid", FUTURE)
    user.assert_pauses()
    assert user.server.calls.count("sso") == 1


def test_a_cluster_can_be_paused_while_its_api_server_is_down(user: User) -> None:
    user.server.cluster_status = 503
    user.log_in("session", "valid", FUTURE)
    user.assert_pauses()


def test_an_sso_session_is_refreshed(user: User) -> None:
    user.log_in("session", "stale", PAST, **refreshable("refresh"))
    user.assert_pauses()


@pytest.mark.parametrize("kind", SSO)
@pytest.mark.parametrize("login", ["missing", "expired", "revoked", "not refreshed"])
def test_a_lapsed_sso_login_says_how_to_renew_it(user: User, kind: str, login: str) -> None:
    if login == "missing":
        user.configure(SSO[kind][0])
    else:
        more = refreshable("refused") if login == "not refreshed" else {}
        user.log_in(kind, "stale", FUTURE if login == "revoked" else PAST, **more)
    user.assert_told("the SSO login of the profile prod is missing or has expired", "aws sso login --profile prod")


def test_a_process_runs_once_and_may_take_its_time(user: User) -> None:
    user.use_process(f"sleep 6; echo '{json.dumps(PRINTED)}'")  # the SDK's own cache gives up after 5 s
    user.assert_pauses()
    assert user.process_runs() == 1


def test_a_process_runs_again_when_its_credentials_expire(user: User) -> None:
    expired = json.dumps(PRINTED | {"SecretAccessKey": "old", "Expiration": PAST})
    first, later = f"echo '{expired}'", f"echo '{json.dumps(PRINTED | {'Expiration': FUTURE})}'"
    user.use_process(f"if [ $(wc -l <{user.home}/runs) = 1 ]; then {first}; else {later}; fi")
    user.assert_pauses()
    assert user.process_runs() == 2


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"echo {SECRET}; echo {SECRET} >&2; exit 3", "failed (exit status: 3)"),
        (f"echo {SECRET}", "did not print credentials"),
        (f"""echo '{{"Version": 1, "SecretAccessKey": "{SECRET}"}}'""", "did not print credentials"),
    ],
    ids=["fails", "prints no JSON", "omits a key"],
)
def test_a_failing_process_is_named_and_not_quoted(user: User, script: str, cause: str) -> None:
    user.use_process(script)
    user.assert_told(f"the credential_process of the profile prod {cause}", "Run that command yourself")


def test_a_profile_without_credentials_or_with_a_mistake_says_so(user: User) -> None:
    user.configure("")
    user.assert_told("no AWS credentials were found", "Set AWS_PROFILE")
    user.configure(f"{ROLE}sso_session = absent")
    user.assert_told("absent", "aws sts get-caller-identity")
