class Parts:
    """A backend's methods, whichever of its parts has them."""

    def __init__(self, backend):
        self._holders = (backend, *backend.parts)

    def __getattr__(self, name):
        return next(getattr(part, name) for part in self._holders if hasattr(part, name))
