"""Guards the public Rust API: compares the signatures in the output of `cargo doc` with those in api.txt.

A signature that disappears is an error. To add new ones to api.txt, run with RAINBAND_RECORD=1.
"""

import html
import os
import re
import sys
from pathlib import Path

RECORD = Path(__file__).with_name("api.txt")
DOCS = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "doc/rainband"
SIGNATURE = re.compile(r'<pre class="rust item-decl">(.*?)</pre>|<h[34] class="code-header">(.*?)</h[34]>', re.DOTALL)


def plain(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|<a [^>]*tooltip.*?</a>", "", markup).replace("<div", " <div")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def signatures() -> set[str]:
    found = set()
    for page in re.findall(r'<li><a href="([^"#]+\.html)"', (DOCS / "all.html").read_text()):
        # Blanket implementations come from other crates.
        text = (DOCS / page).read_text().split('id="blanket-implementations"')[0]
        own, _, automatic = text.partition('id="synthetic-implementations"')
        own, _, traits = own.partition('id="trait-implementations"')
        # The methods of an implemented trait are left out, since they may change with Rust's version.
        name = re.sub(r"\w+\.(\w+)\.html", r"\1", page).replace("/", "::")
        impls = "".join(re.findall(r'<h3 class="code-header">.*?</h3>', traits, re.DOTALL))
        for declaration, member in SIGNATURE.findall(own + impls):
            # A trait's members are recorded one by one, so that the trait may gain members.
            line = plain(member) or (
                plain(declaration).split("{")[0].strip() if "trait." in page else plain(declaration)
            )
            # No caller can rely on what an argument is called.
            found.add(f"{name}: " + (re.sub(r"(?<=[(, ])_?[a-z][a-z_]*: ", "", line) if "fn " in line else line))
        found |= {f"{name}: {trait}" for trait in re.findall(r'id="impl-(Send|Sync)-for[^!]*?</h3>', automatic)}
    return {line for line in found if "StructuralPartialEq" not in line}


def main() -> None:
    found = signatures()
    promised = set(RECORD.read_text().splitlines())
    if broken := promised - found:
        sys.exit("users rely on these, and they are gone:\n" + "\n".join(sorted(broken)))
    if "RAINBAND_RECORD" in os.environ:
        RECORD.write_text("".join(f"{line}\n" for line in sorted(found)))
    elif new := found - promised:
        sys.exit("to promise these for ever, run with RAINBAND_RECORD=1:\n" + "\n".join(sorted(new)))


if __name__ == "__main__":
    main()
