"""SHA-256, by the OpenSSL that signs the log. `hashlib` would load a second one, in 4 ms."""

from cryptography.hazmat.primitives.hashes import SHA256, Hash

start_hash = Hash(SHA256()).copy


def sha256(data: bytes) -> bytes:
    state = start_hash()
    state.update(data)
    return state.finalize()
