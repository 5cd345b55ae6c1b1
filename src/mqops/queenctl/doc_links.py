"""Where Queen's makers keep its documentation."""

from urllib.parse import quote

SITE = "https://queenmq.com/"
FOR_AGENTS = {"Summary": f"{SITE}llms-brief.txt", "Index of pages": f"{SITE}llms.txt"}

# Path -> its title in the list, if it is listed, and the topics that lead to it.
_PAGES = {
    "start/quickstart": ("Quickstart", "quickstart"),
    "start/compare": (None, "compare"),
    "use/model": ("Data model", "model concepts"),
    "use": ("Clients", "clients"),
    "use/kv": (None, "kv"),
    "use/streams": (None, "streams"),
    "use/timers": (None, "timers"),
    "reference/http": ("HTTP API", "http-api"),
    "reference/queenctl": ("queenctl", "queenctl cli"),
    "reference/limits": ("Limits", "limits"),
    "deploy": ("Self-hosting", "server"),
    "deploy/operations": ("Operations", "operations"),
    "deploy/dashboard": ("Dashboard", "dashboard"),
    "deploy/postgres": ("PostgreSQL and sizing", "sizing"),
    "internals": ("Internals", "architecture"),
    "benchmarks": ("Benchmarks", "benchmarks"),
}


def front_page() -> dict[str, str]:
    return {title: f"{SITE}{path}/" for path, (title, _) in _PAGES.items() if title}


def topic_url(topic: str) -> str:
    """A short name's page; any other topic is a path on the site."""
    word = topic.strip().strip("/").removesuffix(".html")
    known = (path for path, (_, names) in _PAGES.items() if word.lower() in names.split())
    path = next(known, quote(word, errors="surrogateescape"))
    return f"{SITE}{path}/" if path else SITE
