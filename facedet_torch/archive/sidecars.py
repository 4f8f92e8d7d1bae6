"""Face regions for photo managers: the Metadata Working Group's, in an XMP file for each photo.

A sidecar's name is not ours to choose, and other programs write to it too. So each ends with a checksum of the rest,
and only one whose checksum holds is ever replaced or deleted.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_torch.files import replacing
from facedet_torch.rows import Face, Row

if TYPE_CHECKING:
    from facedet_torch.images import Page

NAME = "Unknown"  # Immich passes over a region with no name
SEAL = b"<!-- facedet_torch wrote this, and leaves it alone once it is changed: "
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


@dataclass(frozen=True)
class Sidecars:
    root: Path  # the folder that they go to
    base: Path  # the photos' folder that it mirrors

    def path_of(self, photo: Path) -> Path:
        """Beside a photo that lies below the root itself."""
        if not photo.is_relative_to(self.root):
            inside = photo.relative_to(self.base if photo.is_relative_to(self.base) else photo.anchor)
            photo = self.root / inside
        return photo.with_name(f"{photo.name}.xmp")


def packet(row: Row, page: "Page") -> bytes:
    """Its regions are in the picture as it is stored, before its orientation tag is applied."""
    width, height = page.picture.tagged.upright_size(page.picture.size)  # which also undoes itself
    regions = "".join(_region(face, row, page) for face in row["faces"])
    return _sealed(PACKET.format(width=width, height=height, regions=regions).encode())


def _region(face: Face, row: Row, page: "Page") -> str:
    shares = [min(max(side / row[("width", "height")[n % 2]], 0), 1) for n, side in enumerate(face["box"])]
    x1, y1 = page.picture.tagged.stored_point(*shares[:2])
    x2, y2 = page.picture.tagged.stored_point(*shares[2:])
    return REGION.format(name=NAME, x=(x1 + x2) / 2, y=(y1 + y2) / 2, w=abs(x2 - x1), h=abs(y2 - y1))


def _sealed(body: bytes) -> bytes:
    return body + SEAL + hashlib.sha256(body).hexdigest()[:32].encode() + b" -->\n"


def update(path: Path, content: bytes | None) -> bool:
    """Write a sidecar, or delete it for None. False if someone else's is in the way."""
    earlier = None
    if os.path.lexists(path):
        is_plain = path.is_file() and not path.is_symlink() and path.stat().st_size <= LARGEST
        earlier = path.read_bytes() if is_plain else b""
        if earlier != _sealed(earlier.partition(SEAL)[0]):
            return content is None
    if content is None:
        path.unlink(missing_ok=True)
    elif content != earlier:
        with replacing(path) as partial:
            partial.write_bytes(content)
    return True


def common_folder(folders: Sequence[str]) -> Path:
    try:
        return Path(os.path.commonpath(folders))
    except ValueError:  # there are none, or they lie on several drives
        return Path()
