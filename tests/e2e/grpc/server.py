"""A gRPC server whose service `shop` serves for as long as the file `open` is in its working directory."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

key, certificate = (Path(name).read_bytes() for name in sys.argv[1:])
server, states = grpc.server(ThreadPoolExecutor(4)), health.HealthServicer()
health_pb2_grpc.add_HealthServicer_to_server(states, server)
server.add_insecure_port(os.environ["NOMAD_ADDR_plain"])
server.add_secure_port(os.environ["NOMAD_ADDR_secure"], grpc.ssl_server_credentials([(key, certificate)]))
server.start()
while True:
    answers = health_pb2.HealthCheckResponse
    states.set("shop", answers.SERVING if Path("open").exists() else answers.NOT_SERVING)
    time.sleep(0.05)
