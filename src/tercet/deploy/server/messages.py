"""JSON bodies, in and out. Every failure is answered as {"error": message}."""

import asyncio
from typing import Any

import pydantic_core
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

MOST_ROWS = 100_000
_BODY_SECONDS = 60


def json_response(
    content: Any, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    body = pydantic_core.to_json(content, inf_nan_mode="null")
    return Response(body, status, headers, "application/json")


def parsed(body: bytes) -> Any:
    try:
        return pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        raise HTTPException(400, f"The body is not JSON in UTF-8: {error}.") from None


def listed(content: Any, what: str) -> list[Any]:
    """Return a JSON list, or a list of one object."""
    if not isinstance(content, list | dict):
        raise HTTPException(422, f"The body must be a list of {what}.")
    items = content if isinstance(content, list) else [content]
    check_rows(len(items))
    return items


def check_rows(n_rows: int) -> None:
    if n_rows > MOST_ROWS:
        raise HTTPException(413, f"A request may hold {MOST_ROWS:,} rows, not {n_rows:,}.")


async def read_body(request: Request, most_bytes: int) -> bytes:
    """Refuse a body by its declared length, or else as soon as it outgrows the limit."""
    chunks, size = [], 0
    if int(request.headers.get("content-length", 0)) <= most_bytes:
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while size <= most_bytes:
                    message = await request.receive()
                    if message["type"] != "http.request":
                        raise HTTPException(400, "The connection closed before the body ended.")
                    chunks.append(message.get("body", b""))
                    size += len(chunks[-1])
                    if size <= most_bytes and not message.get("more_body"):
                        return b"".join(chunks)
        except TimeoutError:
            fault = f"The body did not arrive within {_BODY_SECONDS} seconds."
            raise HTTPException(408, fault, {"connection": "close"}) from None
    raise HTTPException(
        413, f"A body may have {most_bytes:,} bytes. Send fewer rows, or raise --max-body."
    )
