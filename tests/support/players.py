"""A client for the shards, through the router."""

import base64
import json
from contextlib import closing, contextmanager
from copy import copy
from http.client import HTTPConnection
from urllib.parse import urlsplit

from support.waiting import eventually

API = "/worldengine.cardinal.v1."
LOGIN = {"X-Email": "dev@example.com", "Authorization": "Bearer unchecked"}


class Player:
    def __init__(self, url, project, instance, organization="studio"):
        self.url = urlsplit(url)
        self.timeout = 60
        self.login = LOGIN
        self._kept_connection = None
        self.address = {
            "region": "us-west1",
            "realm": "REALM_WORLD",
            "organization": organization,
            "project": project,
            "serviceId": instance,
        }
        self.next_region = None
        """Where to send a command that the engine refuses, while the game moves to that region."""

    def connect(self):
        return HTTPConnection("127.0.0.1", self.url.port, timeout=self.timeout)

    @contextmanager
    def staying_connected(self):
        """Gives a copy that sends all its requests over one connection, as a game's client does."""
        player = copy(self)
        with closing(self.connect()) as player._kept_connection:
            yield player

    @contextmanager
    def post(self, method, body=None):
        connection = self._kept_connection or self.connect()
        try:
            headers = self.login | {"Host": self.url.hostname, "Content-Type": "application/json"}
            connection.request("POST", self.url.path + API + method, json.dumps(body or {}).encode(), headers)
            yield connection.getresponse()
        except OSError:
            connection.close()  # The next request opens it again.
            raise
        finally:
            if not self._kept_connection:
                connection.close()

    def request(self, method, path, **headers):
        connection = self.connect()
        connection.request(method, self.url.path + path, headers=headers | {"Host": self.url.hostname})
        return connection.getresponse()

    def status(self, method):
        with self.post(method) as response:
            return response.status

    def send_once(self, name, argument):
        payload = base64.b64encode(bytes([10, len(argument)]) + argument.encode()).decode()
        command = {"name": name, "persona": {"id": "dev"}, "payload": payload, "address": self.address}
        response, body = self._post_command(command)
        if response.status == 400 and self.next_region:
            response, body = self._post_command(command | {"address": self.address | {"region": self.next_region}})
        assert response.status == 200, body
        return response.headers["Standin-Protocol"]

    def _post_command(self, command):
        with self.post("CardinalService/SendCommand", {"command": command}) as response:
            return response, response.read()

    def send(self, name, argument):
        """Until it is accepted, since the router learns of a new pod a moment after it is ready."""
        return eventually(lambda: self.send_once(name, argument))

    def state(self):
        with self.post("DebugService/GetState") as response:
            assert response.status == 200, response.read()
            return json.load(response)["snapshot"]

    def tick(self):
        return int(self.state().get("tickHeight", 0))

    def values(self, component):
        archetypes = self.state()["worldState"]["archetypes"]
        columns = [column for each in archetypes for column in each["columns"] if column["componentName"] == component]
        return [base64.b64decode(value) for column in columns for value in column["components"]]

    def players(self):
        return [name.decode() for name in self.values("player")]

    def join(self, *names):
        for name in names:
            self.send("join", name)
        eventually(lambda: set(names) <= set(self.players()))

    def expect(self, *names):
        """Wait until the world holds exactly these players."""

        def check():
            assert self.players() == list(names)
            return True

        eventually(check)


def read_frame(stream):
    return json.loads(stream.read(int.from_bytes(stream.read(5)[1:])))
