"""Requests to the Kubernetes API server, with the token that only the gate's control container has."""

import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from worldstack.keeper.formats.paths import CLUSTER, GATE_TOKEN

FAULTS = (OSError, HTTPException, ValueError)


class ApiServer:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._address = (variables["KUBERNETES_SERVICE_HOST"], int(variables["KUBERNETES_SERVICE_PORT"]))
        self.namespace = variables["POD_NAMESPACE"]

    def lines(self, target: str, timeout: float, patch: object = None) -> Iterator[bytes]:
        """Of the reply to a GET, or to a merge patch."""
        tls = ssl.create_default_context(cafile=f"{CLUSTER}/ca.crt")
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The authorities of older EKS and GKE clusters would fail that.
        headers = {"Authorization": f"Bearer {Path(GATE_TOKEN, 'token').read_text()}"}
        with closing(HTTPSConnection(*self._address, timeout=timeout, context=tls)) as connection:
            if patch:
                headers["Content-Type"] = "application/merge-patch+json"
                connection.request("PATCH", target, json.dumps(patch), headers)
            else:
                connection.request("GET", target, headers=headers)
            reply = connection.getresponse()
            if reply.status != 200:
                raise HTTPException(f"the API server answered {reply.status}")
            yield from reply
