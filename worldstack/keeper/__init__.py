"""The code that runs in the cluster, and the formats that it stores.

It is shipped as a zipapp and run on the stock Python image, so it imports only the standard library and nats-py.
"""
