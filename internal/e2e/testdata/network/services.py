"""The host's services. Each prints what it is sent; the name server prints the names that it is asked for."""
import socket, threading

def stream(s):
    while True:
        c, _ = s.accept()
        threading.Thread(target=lambda c=c: (report(c.recv(200)), c.close())).start()

def datagram(s):
    while True:
        report(s.recv(200))

def report(data):
    if data:
        with open("heard", "ab") as log:
            log.write(data + b"\n")

def name_server(s):
    while True:
        query, client = s.recvfrom(512)
        report(query if query.isascii() and b"\0" not in query else b"asked " + query[13:13 + query[12]])
        s.sendto(query[:2] + b"\x81\x83" + query[4:], client)

for family, kind, address, serve in [
    (socket.AF_INET6, socket.SOCK_STREAM, ("::", 7001), stream),
    (socket.AF_INET, socket.SOCK_DGRAM, ("0.0.0.0", 7001), datagram),
    (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 53), name_server),
    (socket.AF_UNIX, socket.SOCK_STREAM, "\0service", stream),
    (socket.AF_UNIX, socket.SOCK_STREAM, "host.socket", stream),
    (socket.AF_UNIX, socket.SOCK_DGRAM, "datagram", datagram),
    (socket.AF_UNIX, socket.SOCK_DGRAM, "\0datagram", datagram),
]:
    s = socket.socket(family, kind)
    s.bind(address)
    if kind == socket.SOCK_STREAM:
        s.listen(1024)
    threading.Thread(target=serve, args=[s]).start()
open("heard", "w").close()
