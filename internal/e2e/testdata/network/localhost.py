"""What programs expect of localhost. It prints the same outside the sandbox and inside."""
import array, asyncio, errno, multiprocessing.connection as mp, os, select, signal, socket as S, time

def error(f):
    try:
        f()
    except OSError as e:
        return errno.errorcode.get(e.errno, type(e).__name__)

def pair(family, bound, dialled):
    with S.create_server((bound, 0), family=family, dualstack_ipv6=bound == "::") as server:
        port = server.getsockname()[1]
        with S.create_connection((dialled, port)) as client:
            accepted, peer = server.accept()
            client.sendall(b"x")
            print(server.getsockname()[0], client.getpeername()[0], client.getpeername()[1] == accepted.getsockname()[1] == port, peer[0], accepted.recv(1))

pair(S.AF_INET, "127.0.0.1", "localhost")
pair(S.AF_INET, "0.0.0.0", "127.0.0.1")
pair(S.AF_INET6, "::", "127.0.0.1")
pair(S.AF_INET6, "::1", "::1")

server = S.create_server(("127.0.0.1", 29500))
print(server.getsockname(), error(lambda: S.create_server(("0.0.0.0", 29500))), error(lambda: S.create_connection(("127.0.0.1", 29501))))
server.setblocking(False)
print(error(server.accept))
server.setblocking(True)
signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try:
    server.accept()
except ZeroDivisionError:
    print("interrupted")
with S.create_connection(("127.0.0.1", 29500)) as brief:
    brief.sendall(b"gone before it was accepted")
print(server.accept()[0].recv(99))
server.close()
shared = [S.create_server(("127.0.0.1", 29502), reuse_port=True) for _ in "ab"]
clients = [S.create_connection(("127.0.0.1", 29502)) for _ in range(40)]
print(len(select.select(shared, [], [], 0)[0]))

# As PyTorch starts: rank 0 has a store on a known port, and the ranks then meet on a free one, by the hostname.
if os.fork() == 0:
    while error(lambda: globals().update(store=S.create_connection(("localhost", 29503)))):
        time.sleep(0.01)
    with S.create_connection((S.gethostname(), int(store.recv(9)))) as ring:
        ring.sendall(array.array("d", range(10**6)))
    os._exit(0)
with S.create_server(("", 29503)) as store, S.create_server((S.gethostbyname(S.gethostname()), 0)) as ring:
    store.accept()[0].sendall(b"%d" % ring.getsockname()[1])
    print(sum(array.array("d", ring.accept()[0].makefile("rb").read())))

os.makedirs("deep", exist_ok=True)
for name in ["\0name%d" % os.getpid(), "/tmp/socket%d" % os.getpid(), "deep/relative"]:
    with mp.Listener(name) as listener, mp.Client(name) as client:
        client.send("unix")
        print(listener.accept().recv(), listener.address == name or listener.address == name.encode(), error(lambda: S.socket(S.AF_UNIX).bind(name)))
a, b = S.socketpair(type=S.SOCK_DGRAM)
S.send_fds(a, [b"one"], [1]), a.send(b"two")
print(S.recv_fds(b, 9, 1)[0], b.recv(9))

async def many():
    async def echo(reader, writer):
        writer.write(await reader.read(9))
        writer.close()
    async def one(n):
        reader, writer = await asyncio.open_connection("localhost", 29504)
        writer.write(b"%d" % n)
        return int(await reader.read(9))
    async with await asyncio.start_server(echo, "localhost", 29504, backlog=200):
        print(sum(await asyncio.gather(*map(one, range(150)))))
asyncio.run(many())
