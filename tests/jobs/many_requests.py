"""Usage: many_requests.py SOCKET COUNT. Makes that many gRPC calls of all the common kinds."""

import sys

import grpc

TWO_ITERATIONS = b"\x1a\x02\x10\x02"
UNKNOWN_ID = b"\x0a\x01?"
CALLS = [
    ("StartCapture", TWO_ITERATIONS),
    ("GetStatus", b"\x08\x01"),
    ("CancelCapture", b""),
    ("ListRules", b""),
    ("ListFiles", UNKNOWN_ID),
]

with grpc.insecure_channel(f"unix://{sys.argv[1]}") as channel:
    for count in range(int(sys.argv[2])):
        method, request = CALLS[count % len(CALLS)]
        try:
            channel.unary_unary(f"/npud.v1.Npud/{method}")(request, timeout=60)
        except grpc.RpcError as error:
            if (request, error.code()) != (UNKNOWN_ID, grpc.StatusCode.NOT_FOUND):
                raise
