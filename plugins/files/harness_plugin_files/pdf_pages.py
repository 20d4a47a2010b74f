"""A script that prints the text of the PDF on its standard input."""

import sys

if __name__ == "__main__":
    import pypdfium2  # type: ignore[import-untyped]

    for number, page in enumerate(pypdfium2.PdfDocument(sys.stdin.buffer.read()), 1):
        text = page.get_textpage().get_text_bounded().replace("\0", "").strip() or "(no text; it may be a scan)"
        sys.stdout.buffer.write(f"[Page {number}]\n{text}\n".encode(errors="replace"))
        page.close()
