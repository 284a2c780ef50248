"""Putting the gate's control container together from its variables."""

import json
import threading
from collections.abc import Mapping

from worldstack.keeper.formats.gate import BLOCKS_PATH, SLEEPERS_PATH
from worldstack.keeper.formats.subjects import Subjects
from worldstack.keeper.gate.addresses import PodAddresses
from worldstack.keeper.gate.api_server import ApiServer
from worldstack.keeper.gate.control import Gate
from worldstack.keeper.gate.kept_commands import Limits
from worldstack.keeper.gate.relay import Relay
from worldstack.keeper.gate.scaler import Scaler
from worldstack.keeper.gate.sleepers import Sleepers
from worldstack.keeper.reporting.metrics import serve_metrics
from worldstack.keeper.store.nats_connection import Connection


def run_gate(variables: Mapping[str, str], nats: Connection) -> None:
    server = ApiServer(variables)
    addresses = PodAddresses(server, variables["CARDINAL_PROJECT"])
    sleepers = Sleepers(int(variables["WORLDSTACK_WAKES_A_MINUTE"]), addresses.count_pods)
    limits = Limits(
        commands=int(variables["WORLDSTACK_KEPT_COMMANDS"]),
        bytes=int(variables["WORLDSTACK_KEPT_BYTES"]),
        seconds=int(variables["WORLDSTACK_KEPT_SECONDS"]),
    )
    relay = Relay(variables, Subjects(variables), limits, sleepers)
    gate = Gate(variables, nats, addresses, sleepers, relay)
    answers = {
        BLOCKS_PATH.encode(): lambda: [json.dumps(gate.block_files)],
        SLEEPERS_PATH.encode(): lambda: [json.dumps(gate.wakeable())],
    }
    serve_metrics(variables, gate.metrics, answers)
    threading.Thread(target=Scaler(server, sleepers, relay.commanded).run, daemon=True).start()
    gate.run()
