"""The process behind `up`: starts every part, then serves the front, the kubelets and the triggers."""

import asyncio
import json
import logging
import os
import shlex
import signal
import socket
import stat
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from lab import ports, tools
from lab.cloud import account
from lab.cloud.cloud import Cloud
from lab.cloud.ec2.images import TALOS_AMI_ID
from lab.cloud.ec2.machines import Prices
from lab.cloud.front import Front
from lab.cloud.moto import Moto
from lab.cluster import tokens
from lab.cluster.control_plane import ControlPlane
from lab.cluster.kubelets import Kubelets
from lab.common import Journal, LabError, log, spawn
from lab.control import Control
from lab.functions.service import Functions, watch_address
from lab.functions.triggers import Triggers
from lab.layout import Home
from lab.processes import Processes
from lab.settings import Knobs, Settings

Progress = Callable[[str], None]


class Listener:
    """A loopback port whose address is known before its routes are."""

    def __init__(self) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"

    async def serve(self, routes: list[web.RouteDef]) -> None:
        application = web.Application(client_max_size=2**28)
        application.add_routes(routes)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.SockSite(runner, self._socket, backlog=1024).start()


class Daemon:
    def __init__(self, home: Home, settings: Settings, lock: int, progress: Progress) -> None:
        self._home, self._settings, self._progress = home, settings, progress
        self._processes, self._programs = Processes(home, lock), tools.conda(tools.KUBERNETES)
        self._knobs, self._front = Knobs(**settings.knobs), Listener()
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())

    async def start(self) -> None:
        self._progress("starting moto and the Kubernetes control plane")
        cloud, plane = await asyncio.gather(self._start_cloud(), self._start_cluster())
        await cloud.moto.keep_kubeconfig(plane.kubeconfig("tenon"))
        kubelets = Kubelets(plane.api, plane.address, self._knobs)
        cloud.watchers.append(kubelets.instance_changed)
        spawn(kubelets.run_pods())

        exports = account.variables(self._front.url, "user") | {
            "KUBECONFIG": str(self._home.kubeconfig),
            "CHECKPOINT_DISABLE": "1",
            "TENON_CLUSTER": account.CLUSTER,
            "TENON_TABLE": account.TABLE,
            "TENON_QUEUE_URL": f"{self._front.url}/{account.ACCOUNT}/{account.QUEUE}",
            "TALOS_AMI_ID": TALOS_AMI_ID,
        }
        links, functions = [self._programs / "kubectl", tools.CARGO_LAMBDA], None
        if self._settings.binaries:
            self._progress("installing the CRDs and RBAC, and starting cargo lambda watch")
            binaries, (host, port) = Path(self._settings.binaries), watch_address()
            functions = Functions(
                self._http, self._processes, binaries, self._front.url, Journal(self._home.invocations)
            )
            functions.deploy(self._settings.variables)
            await asyncio.gather(plane.install_tenon(), functions.start(host, port))
            exports |= {"LAB_LAMBDA_ADDRESS": host, "LAB_LAMBDA_PORT": str(port)}
            links.append(binaries / "tenon")

        await self._serve(Control(cloud, kubelets, functions, self._knobs), plane)
        if functions:
            Triggers(functions, cloud, self._knobs).start()
        self._export(exports, links)

    async def _start_cloud(self) -> Cloud:
        prices = Prices(Path(self._settings.prices) if self._settings.prices else None)
        rows = (f"{name},{price}\n" for name, price in prices.on_demand.items())
        self._home.prices.write_text("instance_type,usd_per_hour\n" + "".join(rows))
        port = ports.reserve()
        moto = Moto(self._http, f"http://127.0.0.1:{port}")
        command = [sys.executable, "-P", "-m", "lab.cloud.moto_main", str(port)]
        await self._processes.serve(
            "moto", command, MOTO_IAM_LOAD_MANAGED_POLICIES="true", **account.variables(moto.url, "user")
        )
        await self._processes.until("moto", lambda: moto.call("dynamodb", "ListTables"))
        await moto.furnish()
        cloud = Cloud(moto, self._knobs, prices)
        await cloud.learn_profiles()
        return cloud

    async def _start_cluster(self) -> ControlPlane:
        webhook, plane = Listener(), ControlPlane(self._home, self._processes, self._programs)
        await webhook.serve([web.post("/", tokens.review)])
        await plane.start(f"{webhook.url}/")
        return plane

    async def _serve(self, control: Control, plane: ControlPlane) -> None:
        routes, invokers = [web.post("/_lab/{command}", control.handle)], {}
        if functions := control.functions:
            routes.append(web.route("*", "/_lab/sandboxes/{sandbox}/{rest:.*}", functions.runtime_api))
            invokers = {name: partial(functions.invoke, name) for name in account.FUNCTIONS}
        configurations = functions.configurations if functions else list
        front = Front(control.cloud, plane.address, invokers, configurations, Journal(self._home.aws_calls))
        await self._front.serve([*routes, web.route("*", "/{path:.*}", front.handle)])

    def _export(self, exports: dict[str, str], links: list[Path]) -> None:
        for program in links:
            (self._home.bin / program.name).symlink_to(program)
        self._home.exports.write_text(json.dumps(exports))
        lines = [
            "# Points this shell at the lab, and drops every AWS setting of your own.",
            r"""unset AWS_PROFILE $(env | sed -n 's/^\(AWS_[A-Z0-9_]*\)=.*/\1/p')""",
            *(f"export {name}={shlex.quote(value)}" for name, value in exports.items()),
            f'export PATH={shlex.quote(str(self._home.bin))}:"$PATH"',
        ]
        self._home.env.write_text("\n".join(lines) + "\n")


def _end() -> None:
    os.killpg(os.getpid(), signal.SIGKILL)  # `up` made this process the leader of the lab's group


async def main(home: Home, settings: Settings, lock: int) -> None:
    """Writes progress to standard output, which `up` reads until it closes. The last line is the verdict."""

    def tell(kind: str, text: str) -> None:
        print(json.dumps([kind, text]), flush=True)

    if stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode):  # the lifeline, to which nothing is ever written
        asyncio.get_running_loop().add_reader(sys.stdin.fileno(), _end)
    try:
        await Daemon(home, settings, lock, partial(tell, "progress")).start()
    except LabError as error:
        tell("failed", str(error))
        return
    tell("ready", "")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    await asyncio.Event().wait()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        uvloop.run(main(Home(Path(sys.argv[1])), Settings(**json.loads(sys.argv[2])), int(sys.argv[3])))
    except Exception:
        log.exception("the lab failed")
    finally:
        _end()
