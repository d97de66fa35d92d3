"""URLs that may hold a password. Only `Url.full` has it; whatever is shown or stored is `str(url)`."""

import os
import re
import string
from dataclasses import dataclass, field
from urllib.parse import quote

_SCHEME = r"([A-Za-z][\w+]+):/+"  # one slash too, which is what pathlib leaves
_HOST = r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?(?=[/?#]|$)"
# Passwords are typed with @, / and # in them. Where an @ could as well be part of the path, neither shape fits.
_SHAPES = rf"(?:([^/?#]*)@)?({_HOST})([^@]*)", rf"(?!{_HOST})([^@]*)@({_HOST})([^@]*)"


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str  # with its port; empty if the URL makes no sense, or can be read in two ways
    login: str = field(repr=False)
    rest: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url | None":
        if not (start := re.match(_SCHEME, text)):
            return None
        found = (re.fullmatch(shape, text[start.end() :], re.DOTALL) for shape in _SHAPES)
        login, host, rest = next((each.groups("") for each in found if each), ("", "", ""))
        return cls(start[1].lower(), host, login, rest)

    @property
    def full(self) -> str:
        """Percent-encoded, as a browser would send it. FFmpeg sends what it is given."""
        login = f"{quote(os.fsencode(self.login), safe=':%')}@" if self.login else ""
        return f"{self.scheme}://{login}{self.host}{quote(os.fsencode(self.rest), safe=string.punctuation)}"

    def __str__(self) -> str:
        """Cameras also take passwords as parameters, in the query or in the path, so it ends at the first."""
        return f"{self.scheme}://{self.host}{re.split('[?#&;=]', self.rest)[0]}"


def without_secrets(text: str) -> str:
    """A message that may quote what the user typed, with no login and no parameters in its URLs."""

    def shown(found: re.Match[str]) -> str:
        url = Url.parse(found[0])
        return str(url) if url and re.search(r"[@=]|/[^/]*:\d*[^\d/:,;.)]", found[0]) else found[0]

    text = re.sub(_SCHEME + r"\S*[^\s'\"),;]", shown, text)
    text = re.sub(r"(?i)((?:pw|pass|token|key|secret)\w*=)\S+", r"\1…", text)
    return re.sub(r"(?<![^\s'\"])[^\s'\":/]+:\S*@(?=[\w\[])", "", text)  # a login that was typed with no scheme
