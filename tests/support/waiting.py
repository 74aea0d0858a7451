import socket
import time


def until(condition, seconds=60, pause=0.05):
    """The condition's first true result. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false: {condition.__code__}"
        time.sleep(pause)
    return result


def free_port():
    """It is left in TIME_WAIT, so that no other test is given it meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]
