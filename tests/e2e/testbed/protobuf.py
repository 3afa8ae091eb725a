"""Protobuf by field number. Sharing no schema with the daemon, it also checks the daemon's."""

from collections import defaultdict


def varint(number):
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def encode(fields):
    """{number: value}: None, an int, str, bytes, a dict (a message) or a list of them."""
    parts = []
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, dict):
                value = encode(value)
            elif isinstance(value, str):
                value = value.encode()
            if isinstance(value, bytes):
                parts += [varint(number << 3 | 2), varint(len(value)), value]
            elif value is not None:
                parts += [varint(number << 3), varint(value)]
    return b"".join(parts)


class Message(defaultdict):
    """A decoded message: for each field number, the list of its values, as int or bytes."""

    def __init__(self, data):
        super().__init__(list)
        self._data, self._at = data, 0
        while self._at < len(data):
            number, kind = divmod(self._varint(), 8)
            self[number].append(self._varint() if kind == 0 else self._bytes(kind))

    def _varint(self):
        number = shift = 0
        while True:
            byte = self._data[self._at]
            self._at += 1
            number |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return number

    def _bytes(self, kind):
        length = self._varint() if kind == 2 else {1: 8, 5: 4}[kind]
        self._at += length
        return self._data[self._at - length : self._at]

    def text(self, number):
        return self.texts(number)[-1] if self[number] else ""

    def texts(self, number):
        return [value.decode() for value in self[number]]

    def messages(self, number):
        return [Message(value) for value in self[number]]

    def message(self, number):
        return Message(b"".join(self[number]))
