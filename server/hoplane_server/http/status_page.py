"""The page at `/`. Its files hold no data, so they need no key; its script asks the API."""

from importlib.resources import files

from fastapi import APIRouter, Request, Response

FILES = {
    "/": ("index.html", "text/html"),
    "/status.css": ("status.css", "text/css"),
    **{
        f"/{name}": (name, "text/javascript")
        for name in ("status.js", "elements.js", "frontier.js")
    },
}

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)

    async def send_file(request: Request) -> Response:
        name, kind = FILES[request.scope["route"].path]
        return Response(
            files("hoplane_server").joinpath("page", name).read_bytes(), 200, _HEADERS, kind
        )

    for path in FILES:
        router.add_api_route(path, send_file)
    return router
