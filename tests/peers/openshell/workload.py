"""Runs a command under the Landlock rules of an OpenShell policy. As `first` it stays, and holds the resolver's port."""

import ctypes
import json
import os
import socket
import struct
import sys

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
READ, EVERYTHING, OF_A_FILE = 0b1101, (1 << 15) - 1, 0b100000000000111

role, *command = sys.argv[1:]
if role == "first":
    resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.bind(("127.0.0.53", 53))
    if main := os.fork():
        while os.wait()[0] != main:
            pass
        sys.exit()

call = ctypes.CDLL(None).syscall
files = json.loads(os.environ["STAND_IN_POLICY"])["filesystem_policy"]
ruleset = call(CREATE_RULESET, struct.pack("Q", EVERYTHING), 8, 0)
for key, rights in (("read_only", READ), ("read_write", EVERYTHING)):
    for path in files[key]:
        rule = struct.pack("=Qi", rights if os.path.isdir(path) else rights & OF_A_FILE, os.open(path, os.O_PATH))
        assert call(ADD_RULE, ruleset, 1, rule, 0) == 0
assert call(RESTRICT_SELF, ruleset, 0) == 0
os.execv(command[0], command)
