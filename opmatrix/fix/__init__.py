"""metalfix.py, the one file that users copy into their project."""

from opmatrix.fix.joining import metalfix_source
from opmatrix.fix.writing import why_not_current, write_metalfix, write_wheel

__all__ = ["metalfix_source", "why_not_current", "write_metalfix", "write_wheel"]
