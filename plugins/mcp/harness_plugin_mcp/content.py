"""A server's content, as text and images."""

from mcp import types

from harness_host import Image

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def readable(block: types.ContentBlock) -> str | Image:
    """What a model can take of one block. Of any other kind, it gets a line that says what was there."""
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() if block.mime_type in _IMAGE_TYPES:
            return Image(block.mime_type, block.data)
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            if blob.mime_type in _IMAGE_TYPES:
                return Image(blob.mime_type, blob.blob)
            return f"[{blob.uri}: binary content, which cannot be shown]"
    return f"[Content of the type {getattr(block, 'mime_type', block.type)}, which cannot be shown]"
