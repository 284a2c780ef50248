"""A Gateway of the sandbox's Traefik."""

GATEWAY = 'kind = "gateway", gateway = { name = "public", namespace = "platform" }'


def add_gateway(sandbox):
    api = {"apiVersion": "gateway.networking.k8s.io/v1", "metadata": {"name": "public", "namespace": "platform"}}
    listener = {"name": "web", "protocol": "HTTP", "port": 80, "allowedRoutes": {"namespaces": {"from": "All"}}}
    sandbox.apply(
        api | {"kind": "GatewayClass", "spec": {"controllerName": "traefik.io/gateway-controller"}},
        api | {"kind": "Gateway", "spec": {"gatewayClassName": "public", "listeners": [listener]}},
    )
