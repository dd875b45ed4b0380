"""Reading files. These modules need the io extra."""

from importlib.util import find_spec

from gramfit._errors import missing_extra

if not all(map(find_spec, ("pyarrow", "charset_normalizer"))):
    raise missing_extra("io", "Reading files")
