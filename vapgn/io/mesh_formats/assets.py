"""The files that a mesh refers to: material libraries, textures and buffers."""

import io
import os
from collections.abc import Callable, Hashable
from pathlib import Path, PurePosixPath

from PIL import Image

from vapgn.geometry.mesh import NO_TEXTURE
from vapgn.geometry.texture import Texture, WrapModes
from vapgn.io.images import MAX_IMAGE_SIDE, decode_image


class AssetLoader:
    """Loads one mesh's assets, and records a warning for each texture that it cannot.

    Args:
        mesh_path: The mesh file.
        root: Only files below this directory are opened. By default, the mesh's own directory.
        load_materials: False if only the geometry is needed.
    """

    def __init__(self, mesh_path: Path, root: Path | None, load_materials: bool) -> None:
        self.directory = _normalize_path(mesh_path.parent)
        self.root = _normalize_path(root or mesh_path.parent)
        self.load_materials = load_materials
        self.textures: list[Texture] = []
        self.warnings: list[str] = []
        self._texture_indices: dict[Hashable, int] = {}

    def find_file(self, reference: str, directory: Path | None = None) -> Path:
        """Resolves `reference` against `directory`, which by default is the mesh's.

        Exporters on Windows write backslashes, the wrong case, and absolute paths of the author's
        machine. So case is ignored, and leading directories are removed until a file matches.
        """
        parts = PurePosixPath(reference.replace("\\", "/")).parts
        for start in range(len(parts)):
            for base in directory or self.directory, self.directory:
                path = _normalize_path(base.joinpath(*parts[start:]))
                if path.is_relative_to(self.root) and (match := self._match_case(path)).is_file():
                    return match
        raise FileNotFoundError(f"there is no {reference} in {self.root}")

    def load_texture_file(
        self, reference: str, directory: Path, wrap_modes: WrapModes = ("repeat", "repeat")
    ) -> int:
        """As `load_texture`, for the file that `find_file` finds."""
        return self.load_texture(
            os.path.relpath(directory / reference, self.directory),
            lambda: self.find_file(reference, directory).read_bytes(),
            wrap_modes,
        )

    def load_texture(
        self, name: str, read_content: Callable[[], bytes], wrap_modes: WrapModes
    ) -> int:
        """The texture's index in `textures`, or NO_TEXTURE. Each `name` is decoded once."""
        key = name, wrap_modes
        if self.load_materials and key not in self._texture_indices:
            try:
                self.textures.append(Texture(_decode_texture(read_content()), wrap_modes))
                self._texture_indices[key] = len(self.textures) - 1
            except Exception as error:  # the decoders raise every type
                self.warnings.append(f"the texture {name} is not rendered: {error}")
                self._texture_indices[key] = NO_TEXTURE
        return self._texture_indices.get(key, NO_TEXTURE)

    def _match_case(self, path: Path) -> Path:
        if path == self.root or path.exists():
            return path
        siblings = sorted(self._match_case(path.parent).glob("*"))
        return next((s for s in siblings if s.name.lower() == path.name.lower()), path)


def _normalize_path(path: Path) -> Path:
    """Unlike `Path.resolve`, this keeps symbolic links, through which data sets are assembled."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _decode_texture(content: bytes) -> Image.Image:
    """RGB. Alpha is discarded, since the points and voxels include transparent surfaces too."""
    image = decode_image(io.BytesIO(content)).convert("RGB")
    image.thumbnail((MAX_IMAGE_SIDE,) * 2, Image.Resampling.BOX)
    return image
