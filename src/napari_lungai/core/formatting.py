"""Text formatting shared by messages and reports."""


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural "s" unless `count` is 1.

    >>> format_count(1, "scan"), format_count(1200, "scan")
    ('1 scan', '1,200 scans')
    """
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"
