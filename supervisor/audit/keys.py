"""Ed25519 keys, and the one way in which a seal or the head carries its signature."""

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ..hashing import sha256
from .errors import Break
from .files import KEYS, read_steady

SEED_BYTES = 32
SIGNATURE_FIELD = b',"sig":"%b"}'


class Key:
    """A private key. Never keep a sealing key beyond one commit: it outlives its erasure."""

    def __init__(self, seed: bytes) -> None:
        self.seed = seed
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = self._private.public_key().public_bytes_raw().hex()

    def successor(self) -> "Key":
        """Derived one way, so a crash before the key file is written loses nothing."""
        return Key(sha256(b"canarybox next key\n" + self.seed))

    def sign(self, message: bytes) -> bytes:
        return self._private.sign(message)

    def sign_object(self, text: bytes) -> bytes:
        """The JSON object with a last field `sig`, which signs every byte before it."""
        return text[:-1] + SIGNATURE_FIELD % self.sign(text[:-1]).hex().encode()


def is_signature(public: str, signature: bytes, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public)).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True


def is_signed_object(public: str, text: bytes) -> bool:
    message, _, rest = text.rpartition(b',"sig":"')
    try:
        signature = bytes.fromhex(rest[:-2].decode())
    except ValueError:
        return False
    # Hex has two cases and may hold spaces. Only one spelling counts, so that every byte does.
    exact = text == message + SIGNATURE_FIELD % signature.hex().encode()
    return exact and is_signature(public, signature, message)


def read_seeds(home: str) -> tuple[bytes, bytes]:
    """The seeds of the current sealing key and of the receipt key."""
    try:
        seeds = read_steady(f"{home}/{KEYS}")
    except FileNotFoundError:
        raise Break("the private key is missing", KEYS) from None
    if len(seeds) != 2 * SEED_BYTES:
        raise Break("the private key is damaged", KEYS)
    return seeds[:SEED_BYTES], seeds[SEED_BYTES:]
