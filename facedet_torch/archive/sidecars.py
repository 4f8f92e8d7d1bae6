"""Face regions for photo managers: the Metadata Working Group's, in an XMP file for each photo.

A sidecar's name is not ours to choose, and other programs write to it too. So each ends with a checksum of the rest,
and only one whose checksum holds is ever replaced or deleted.
"""

import hashlib
import os
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_torch.files import replacing
from facedet_torch.rows import Face, Row

if TYPE_CHECKING:
    from facedet_torch.images import Page

NAME = "Unknown"  # Immich passes over a region with no name
SEAL = b"<!-- facedet_torch wrote this, and leaves it alone once it is changed: "
CORRECTED = b"<!-- From corrected labels, which `facedet detect` does not replace. -->\n"
BASE_MARK = ".facedet-xmp"  # in a folder of sidecars: the way to the photos' folder that it mirrors
LARGEST = 2**26  # bytes: none of ours is larger
PACKET = """\
<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="facedet_torch">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about=""
    xmlns:mwg-rs="http://www.metadataworkinggroup.com/schemas/regions/"
    xmlns:stDim="http://ns.adobe.com/xap/1.0/sType/Dimensions#"
    xmlns:stArea="http://ns.adobe.com/xmp/sType/Area#">
   <mwg-rs:Regions rdf:parseType="Resource">
    <mwg-rs:AppliedToDimensions stDim:w="{width}" stDim:h="{height}" stDim:unit="pixel"/>
    <mwg-rs:RegionList>
     <rdf:Bag>
{regions}     </rdf:Bag>
    </mwg-rs:RegionList>
   </mwg-rs:Regions>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
"""
REGION = """\
      <rdf:li rdf:parseType="Resource">
       <mwg-rs:Name>{name}</mwg-rs:Name>
       <mwg-rs:Type>Face</mwg-rs:Type>
       <mwg-rs:Area stArea:x="{x:.6f}" stArea:y="{y:.6f}" stArea:w="{w:.6f}" stArea:h="{h:.6f}"
         stArea:unit="normalized"/>
      </rdf:li>
"""


class Origin(Enum):
    """Of the faces."""

    DETECTION = auto()  # which never replaces corrections
    EXPORT = auto()  # of a job's unedited rows
    CORRECTION = auto()


class Sidecars:
    def __init__(self, root: Path, folders: Sequence[str], origin: Origin) -> None:
        """They go to `root`, and mirror the tree that it mirrored before, or else the one that holds `folders`."""
        self.root = root
        self.origin = origin
        self._mark = root / BASE_MARK
        earlier = (root / os.fsdecode(self._mark.read_bytes())).resolve() if self._mark.is_file() else None
        self.base = earlier if earlier and earlier.is_dir() else _common_folder(folders)

    def remember_base(self) -> None:
        """Or a later run on a part of the photos would put their sidecars on others'."""
        if self.root.is_dir() and not self.base.is_relative_to(self.root):
            way = os.path.relpath(self.base, self.root) if self.base.anchor == self.root.anchor else self.base
            with replacing(self._mark) as partial:
                partial.write_bytes(os.fsencode(way))

    def path_of(self, photo: Path) -> Path:
        """Beside a photo that lies below the root itself."""
        if not photo.is_relative_to(self.root):
            inside = photo.relative_to(self.base if photo.is_relative_to(self.base) else photo.anchor)
            photo = self.root / inside
        return photo.with_name(f"{photo.name}.xmp")

    def clear(self, path: Path) -> bool:
        """For a photo with no face. False if it needs an empty sidecar, which keeps `detect` from undoing that."""
        if (earlier := _body_of(path)) is None:
            return True
        if self.origin is Origin.CORRECTION:
            return False
        if not self._yields_to(earlier):
            path.unlink()
        return True

    def write(self, path: Path, body: bytes) -> str | None:
        """Gives the reason if another is in the way."""
        earlier = _body_of(path)
        if earlier is None and os.path.lexists(path):
            return "another program wrote it"
        if earlier and self._yields_to(earlier):
            return None if earlier == body + CORRECTED else "it holds corrections"
        if self.origin is Origin.CORRECTION:
            body += CORRECTED
        if body != earlier:
            with replacing(path) as partial:
                partial.write_bytes(_sealed(body))
        return None

    def _yields_to(self, earlier: bytes) -> bool:
        return self.origin is Origin.DETECTION and earlier.endswith(CORRECTED)


def packet(row: Row, page: "Page") -> bytes:
    """Its regions are in the picture as it is stored, before its orientation tag is applied."""
    width, height = page.picture.tagged.upright_size(page.picture.size)  # which also undoes itself
    regions = "".join(_region(face, row, page) for face in row["faces"])
    return PACKET.format(width=width, height=height, regions=regions).encode()


def _region(face: Face, row: Row, page: "Page") -> str:
    shares = [min(max(side / row[("width", "height")[n % 2]], 0), 1) for n, side in enumerate(face["box"])]
    x1, y1 = page.picture.tagged.stored_point(*shares[:2])
    x2, y2 = page.picture.tagged.stored_point(*shares[2:])
    return REGION.format(name=NAME, x=(x1 + x2) / 2, y=(y1 + y2) / 2, w=abs(x2 - x1), h=abs(y2 - y1))


def _sealed(body: bytes) -> bytes:
    return body + SEAL + hashlib.sha256(body).hexdigest()[:32].encode() + b" -->\n"


def _body_of(path: Path) -> bytes | None:
    """None unless it is one of ours, and unchanged."""
    if not path.is_file() or path.is_symlink() or path.stat().st_size > LARGEST:
        return None
    content = path.read_bytes()
    body, _, _ = content.partition(SEAL)
    return body if content == _sealed(body) else None


def _common_folder(folders: Sequence[str]) -> Path:
    try:
        return Path(os.path.commonpath(folders))
    except ValueError:  # there are none, or they lie on several drives
        return Path()
