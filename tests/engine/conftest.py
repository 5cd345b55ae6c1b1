from tests.local_broker import broker

__all__ = ["broker"]
