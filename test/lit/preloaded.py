"""`abele-opt` for lit, as a fork of a process that has already imported it.

Importing takes a second, and a test's passes a tenth of that. `serve SOCKET` runs until its input
closes. `call SOCKET ARGUMENTS...` hands a fork its arguments, folder and three streams.
"""

import marshal
import os
import socket
import sys

STREAMS = (0, 1, 2)


def call(address, *arguments):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], STREAMS)
        server.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
        (code,) = server.recv(1) or sys.exit("abele-opt ended without an exit code")
    sys.exit(code)


def answer(client, main):
    _, streams, _, _ = socket.recv_fds(client, 1, len(STREAMS))
    for given, own in zip(streams, STREAMS, strict=True):
        os.dup2(given, own)
    arguments, folder, environment = marshal.load(client.makefile("rb"))
    sys.argv = ["abele-opt", *arguments]
    os.chdir(folder)
    os.environ.update(environment)
    try:
        code = main()
    except SystemExit as stop:
        code = stop.code or 0
    sys.stdout.flush()
    sys.stderr.flush()
    client.sendall(bytes([code]))


def serve(address):
    import gc
    import select
    import signal

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        print("listening", flush=True)
        import abele.tools.opt.driver

        gc.freeze()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as client:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    answer(client, abele.tools.opt.main)
                    os._exit(0)


if __name__ == "__main__":
    {"call": call, "serve": serve}[sys.argv[1]](*sys.argv[2:])
