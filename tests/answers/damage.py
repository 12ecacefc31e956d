"""What happens to an error on its way to us."""

import textwrap


def hard_wrapped(text, width):
    return "\n".join(line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width))


def coloured(text):
    return "\n".join(
        " ".join(f"\x1b[1;31m{word}\x1b[0m" for word in line.split()) for line in text.splitlines()
    )


def disguises(text):
    """Forms of `text` that lose nothing."""
    return [
        " ".join(text.split()),
        text.replace("\n", "\r\n"),
        hard_wrapped(text, 80),
        hard_wrapped(text, 7),
        "\n".join(textwrap.wrap(text, 72)),
        coloured(text),
        hard_wrapped(coloured(text), 61),
        textwrap.indent(text, "E       "),
    ]


def cuts(text, step):
    """Its beginnings and its ends."""
    return [part for at in range(1, len(text), step) for part in (text[:at], text[at:])]
