"""The OpenAPI page at `/docs`. Its links are relative, so it works under any path prefix."""

import importlib.resources

import fastapi
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.exceptions import HTTPException

from tilecast._http.gate import STATIC

router = fastapi.APIRouter(include_in_schema=False)
_FOLDER = f"{STATIC}/docs"
_MEDIA_TYPES = {
    "swagger-ui-bundle.js": "text/javascript",
    "swagger-ui.css": "text/css",
    "favicon.png": "image/png",
}
# Read now, since a busy server may have no file descriptor left to open them with.
_FILES = {
    name: (importlib.resources.files("fastapi_offline") / "static" / name).read_bytes()
    for name in _MEDIA_TYPES
}


@router.get("/docs")
async def page() -> fastapi.Response:
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="tilecast - Swagger UI",
        swagger_js_url=f".{_FOLDER}/swagger-ui-bundle.js",
        swagger_css_url=f".{_FOLDER}/swagger-ui.css",
        swagger_favicon_url=f".{_FOLDER}/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )


@router.get(_FOLDER + "/{name}")
async def static_file(name: str) -> fastapi.Response:
    if name not in _FILES:
        raise HTTPException(404)
    headers = {"Cache-Control": "max-age=3600"}
    return fastapi.Response(_FILES[name], 200, headers, _MEDIA_TYPES[name])
