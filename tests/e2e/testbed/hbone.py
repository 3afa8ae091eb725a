"""An HBONE client and server on Python's h2 and ssl, which can also misbehave on request."""

import contextlib
import queue
import random
import socket
import ssl
import struct
import threading
from collections import namedtuple

import h2.config
import h2.connection
import h2.events
import h2.settings

from .apps import CHUNK, echo, in_background
from .waiting import PATIENCE_S, wait_until

PORT = 15008
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE = range(9)
CONTINUATION = 9
OPEN_WINDOW = 0xF4
ACK = END_STREAM = 0x1
END_HEADERS = 0x4
PADDED = 0x8

Frame = namedtuple("Frame", "type flags stream length")
Goaway = namedtuple("Goaway", "last_stream code")


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack("!BBI", kind, flags, stream) + payload


class Stream:
    """One CONNECT stream. It has a socket's recv, sendall, shutdown and close."""

    def __init__(self, tunnel, number, request):
        self.tunnel = tunnel
        self.id = number
        self.request = dict(request)
        self.response = None
        self.ended = False  # END_STREAM came
        self.reset_code = None  # RST_STREAM came
        self.unread = bytearray()
        self._finished = False
        self._sent_reset = False

    @property
    def status(self):
        """Waits for the response."""
        self.tunnel.wait(lambda: self.response or self._is_cut(), "a response")
        if not self.response:
            raise self._reset_error()
        return int(self.response[":status"])

    def wait_reset(self):
        """Waits for RST_STREAM, and returns its code."""
        self.tunnel.wait(self._is_cut, "RST_STREAM")
        return self.reset_code

    def _is_cut(self):
        return self.reset_code is not None or self._sent_reset or self.tunnel.closed

    def _reset_error(self):
        return ConnectionResetError(f"RST_STREAM {self.reset_code!r}, tunnel {self.tunnel.error!r}")

    def respond(self, status=200, headers=()):
        with self.tunnel.h2() as session:
            self._finished = status // 100 != 2
            session.send_headers(self.id, [(":status", str(status)), *headers], self._finished)

    def recv(self, count):
        """Returns window credit only for what it takes, so not calling it stalls the sender."""
        with self.tunnel.h2() as session:
            self.tunnel.wait(lambda: self.unread or self.ended or self._is_cut(), "DATA")
            if not self.unread and not self.ended:
                raise self._reset_error()
            data = bytes(self.unread[:count])
            del self.unread[:count]
            if data and not self.ended and not self._is_cut():
                session.increment_flow_control_window(len(data), self.id)
            return data

    def sendall(self, data, padding=None):
        overhead = 0 if padding is None else padding + 1
        rest = memoryview(data)
        while rest:
            with self.tunnel.h2() as session:
                self.tunnel.wait(lambda: self._is_cut() or self.window > overhead, "window credit")
                if self._is_cut():
                    raise self._reset_error()
                size = min(self.window, session.max_outbound_frame_size) - overhead
                session.send_data(self.id, bytes(rest[:size]), pad_length=padding)
            rest = rest[size:]

    @property
    def window(self):
        """How many bytes may be sent now."""
        with self.tunnel.h2() as session:
            return session.local_flow_control_window(self.id)

    def shutdown(self, _how=socket.SHUT_WR):
        with self.tunnel.h2() as session:
            if not self._finished and not self._is_cut():
                self._finished = True
                session.end_stream(self.id)

    close = shutdown

    def reset(self, code):
        with self.tunnel.h2() as session:
            self._sent_reset = True
            session.reset_stream(self.id, code)
            self.tunnel.changed.notify_all()


class Tunnel:
    """TLS and HTTP/2 over a socket, or over a Stream for double HBONE. Safe from any thread.

    The constructor makes the handshake, and raises if this side sees it fail.
    """

    def __init__(self, transport, context, on_request=None, settings=None, early=()):
        """With `on_request`, which gets each Stream on a thread of its own, it is the server.

        `early` lists the arguments of CONNECTs to send before the peer's SETTINGS are read.
        """
        self.transport = transport
        self.streams = {}
        self.frames = []  # every Frame received
        self.goaways = []
        self.peer_settings = {}
        self.answers_pings = True
        self.closed = False
        self.got_close_notify = False
        self.error = None
        self._on_request = on_request
        self.changed = threading.Condition()
        self._output = queue.SimpleQueue()
        self._plaintext = bytearray()
        self._preface_left = len(PREFACE) if on_request else 0
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._in, self._out, server_side=bool(on_request))
        self._shake_hands()
        # Asked now: while the reader takes in a ticket, OpenSSL says the handshake is not done.
        self.peer_certificate = self._tls.getpeercert()
        self.alpn, self.tls_version = self._tls.selected_alpn_protocol(), self._tls.version()
        self._start_session(settings or {})
        for arguments in early:
            self.connect(*arguments)
        if isinstance(transport, socket.socket):
            transport.settimeout(None)
        self._writing = in_background(self._write)
        self._reading = in_background(self._read)

    def _shake_hands(self):
        while True:
            try:
                return self._tls.do_handshake()
            except ssl.SSLWantReadError:
                pass
            finally:
                self.transport.sendall(self._out.read())
            data = self.transport.recv(CHUNK)
            if not data:
                raise ConnectionResetError("closed during the TLS handshake")
            self._in.write(data)

    def _start_session(self, settings):
        is_client = not self._on_request
        # h2 would demand :scheme and :path, which a plain CONNECT must not have.
        config = h2.config.H2Configuration(
            client_side=is_client,
            header_encoding="latin-1",
            validate_inbound_headers=False,
            validate_outbound_headers=False,
            normalize_outbound_headers=False,
        )
        self._session = h2.connection.H2Connection(config)
        self._session.local_settings = h2.settings.Settings(is_client, settings)
        self._session.max_inbound_frame_size = self._session.local_settings.max_frame_size
        with self.h2() as session:
            session.initiate_connection()
            session.increment_flow_control_window(1 << 24)

    @property
    def peer_identity(self):
        return next(name for kind, name in self.peer_certificate["subjectAltName"] if kind == "URI")

    @property
    def has_ticket(self):
        with self.changed:
            return self._tls.session.has_ticket

    @contextlib.contextmanager
    def h2(self):
        """Lends the H2Connection. What the block submits leaves in one write."""
        with self.changed:
            yield self._session
            self.send_plaintext(b"")

    def send_plaintext(self, data):
        """Sends any bytes inside TLS, behind h2's back."""
        with self.changed:
            data = self._session.data_to_send() + data
            if data and not self.closed:
                self._tls.write(data)
            self.send_ciphertext(self._out.read())

    def send_ciphertext(self, data):
        if data:
            self._output.put(data)

    def send_close_notify(self):
        with self.changed:
            with contextlib.suppress(ssl.SSLWantReadError):
                self._tls.unwrap()
            self.send_ciphertext(self._out.read())

    def send_goaway(self, last_stream, code=0):
        """Unlike h2's own, this lets open streams go on."""
        self.send_plaintext(frame(GOAWAY, payload=struct.pack("!II", last_stream, code)))

    def _submit(self, headers):
        stream = Stream(self, self._session.get_next_available_stream_id(), headers)
        self.streams[stream.id] = stream
        self._session.send_headers(stream.id, headers)
        return stream

    def request(self, headers):
        with self.h2():
            return self._submit(headers)

    def connect_unsent(self, authority, headers=()):
        """For use inside `with tunnel.h2()`: the request leaves with what else the block does."""
        return self._submit([(":method", "CONNECT"), (":authority", authority), *headers])

    def connect(self, authority, headers=()):
        with self.h2():
            return self.connect_unsent(authority, headers)

    def count(self, kind):
        """How many frames of this type have come."""
        return sum(received.type == kind for received in self.frames)

    def open(self, authority, headers=()):
        """A stream that has got its 200."""
        stream = self.connect(authority, headers)
        assert stream.status == 200
        return stream

    def sync(self):
        """Waits until the peer has read all that was sent so far, by a PING."""
        with self.h2() as session:
            seen = len(self.frames)
            session.ping(b"in sync?")
        self.wait(lambda: self.closed or Frame(PING, ACK, 0, 8) in self.frames[seen:], "an ACK")
        assert not self.closed, f"the tunnel closed: {self.error!r} {self.goaways}"

    def wait(self, condition, what):
        """Only the test's own thread times out: a handler may be idle for as long as the test."""
        is_test = threading.current_thread() is threading.main_thread()
        with self.changed:
            self.send_plaintext(b"")
            if not self.changed.wait_for(condition, PATIENCE_S if is_test else None):
                raise TimeoutError(f"waited in vain for {what}")

    def wait_closed(self):
        self.wait(lambda: self.closed, "the tunnel to close")

    def close(self):
        """Sends what is queued and a FIN, with no GOAWAY and no alert."""
        self._output.put(None)

    def _write(self):
        with contextlib.suppress(OSError):
            for data in iter(self._output.get, None):
                self.transport.sendall(data)
        with contextlib.suppress(OSError):
            self.transport.shutdown(socket.SHUT_RDWR)

    def _read(self):
        try:
            while data := self.transport.recv(CHUNK):
                with self.h2():
                    self._in.write(data)
                    self._decrypt()
                    self.changed.notify_all()
        except Exception as error:
            self.error = error
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        self.close()

    def _decrypt(self):
        with contextlib.suppress(ssl.SSLWantReadError):
            with contextlib.suppress(ssl.SSLZeroReturnError):
                while data := self._tls.read(CHUNK):
                    self._plaintext += data
                    self._take_frames()
            self.got_close_notify = True

    def _take_frames(self):
        pending = self._plaintext
        if self._preface_left:
            part = bytes(pending[: self._preface_left])
            self._session.receive_data(part)
            self._preface_left -= len(part)
            del pending[: len(part)]
        while len(pending) >= (size := 9 + int.from_bytes(pending[:3], "big")):
            whole = bytes(pending[:size])
            del pending[:size]
            header = Frame(*struct.unpack_from("!BBI", whole, 3), size - 9)
            self.frames.append(header)
            if header.type == GOAWAY:  # h2 would refuse every frame after it
                self.goaways.append(Goaway(*struct.unpack_from("!II", whole, 9)))
            elif header.type != PING or header.flags & ACK or self.answers_pings:
                if header.type == RST_STREAM and header.stream in self.streams:
                    self.streams[header.stream].reset_code = int.from_bytes(whole[9:], "big")
                for event in self._session.receive_data(whole):
                    self._on_event(event)

    def _on_event(self, event):
        match event:
            case h2.events.RemoteSettingsChanged(changed_settings=changes):
                self.peer_settings.update({key: new.new_value for key, new in changes.items()})
            case h2.events.RequestReceived(stream_id=number):
                self.streams[number] = Stream(self, number, event.headers)
                in_background(self._on_request, self.streams[number])
            case h2.events.ResponseReceived(stream_id=number):
                self.streams[number].response = dict(event.headers)
            case h2.events.DataReceived(stream_id=number, flow_controlled_length=length):
                self.streams[number].unread += event.data
                if length:
                    self._session.increment_flow_control_window(length)
            case h2.events.StreamEnded(stream_id=number):
                self.streams[number].ended = True


def dial(source, target, credential=None, context=None, ip=None, **options):
    """A Tunnel from an uncaptured pod to `target`, by default with the source's own certificate."""
    context = context or source.node.grid.ca.tls_context(credential or source.credential)
    connection = source.connect(ip or target.ip, PORT)
    return source.own(Tunnel(connection, context, **options))


def fill(stream):
    """Sends until the peer gives no more credit, as when its application does not read."""
    dice, sent = random.Random(0), bytearray()
    while len(sent) < 1 << 27:
        if stream.window <= 0:
            stream.tunnel.sync()
            stream.tunnel.sync()
            if stream.window <= 0:
                return bytes(sent)
        with stream.tunnel.h2():  # SETTINGS may narrow the window at any other time
            block = dice.randbytes(max(0, min(stream.window, CHUNK)))
            stream.sendall(block)
        sent += block
    raise AssertionError("128 MiB went in and nothing pushed back")


def accepting(application=echo):
    """A request handler that answers 200 and runs one of the applications on the stream."""

    def on_request(stream):
        stream.respond()
        application(stream)
        stream.close()

    return on_request


class HboneServer:
    """Plays the proxy of an uncaptured pod. `on_request` and `settings` may be changed later."""

    def __init__(
        self, pod, on_request=None, credential=None, context=None, settings=None, port=PORT
    ):
        self.on_request = on_request or accepting()
        self.settings = settings
        self.context = context or pod.node.grid.ca.tls_context(credential or pod.credential, True)
        self.tunnels = []
        self.requests = []  # every Stream, of all tunnels
        self.handshake_errors = []
        self._listing = threading.Lock()
        self.listener = pod.serve(port, self.serve)

    def serve(self, transport):
        """Runs one tunnel to its end."""
        try:
            tunnel = Tunnel(transport, self.context, self._on_request, self.settings)
        except OSError as error:
            self.handshake_errors.append(error)
            return
        self._list(tunnel)
        tunnel._reading.result()
        tunnel._writing.result()

    def request(self, number=0):
        """Waits for the Stream of that number, counted over all tunnels."""
        return wait_until(lambda: self.requests[number:], f"CONNECT number {number}")[0]

    def _list(self, tunnel):
        with self._listing:
            if tunnel not in self.tunnels:
                self.tunnels.append(tunnel)

    def _on_request(self, stream):
        self._list(stream.tunnel)  # its threads may get here before `serve` does
        self.requests.append(stream)
        self.on_request(stream)
