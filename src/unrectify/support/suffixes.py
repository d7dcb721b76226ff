"""What the end of a file's name says about its format."""

from dataclasses import dataclass
from pathlib import Path

from unrectify.support.errors import UnrectifyError

_KNOWN = (
    "onnx onnx_data data nnet pb ort tflite pt pth pt2 pkl pickle joblib ckpt safetensors keras "
    "h5 hdf5 vnnlib smt2 npy npz mat csv tsv tab txt parquet pq arrow feather xls xlsx ods db "
    "sqlite json jsonl yaml yml toml xml html htm xhtml md rst tex doc docx pptx png svg pdf jpg "
    "jpeg gif bmp tif tiff webp eps ps mp4 ply obj stl zip gz bz2 xz zst tar tgz py ipynb sh js css"
)


@dataclass(frozen=True)
class Format:
    """What is written, and the suffixes that may name it. A suffix of no known format may too."""

    content: str
    suffixes: tuple[str, ...]
    remedy: str

    def check(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix[1:] in _KNOWN.split() and suffix not in self.suffixes:
            raise UnrectifyError(
                f"{path} would hold {self.content}, but {suffix} names another format. "
                f"{self.remedy}"
            )


ONNX = Format("an ONNX model", (".onnx", ".pb"), "End it in .onnx.")
PARTITION = Format("a partition", (".npz",), "End it in .npz.")
CSV = Format("comma-separated values", (".csv", ".txt"), "End it in .csv.")
REGION_TABLE = Format(
    "a table of regions",
    (".csv", ".parquet", ".mat", ".json"),
    "End it in .csv, .parquet, .mat or .json.",
)
RESULT = Format("a verdict", (".txt", ".csv"), "End it in .txt.")
ARRAY = Format("an array", (".npy",), "End it in .npy.")
PICTURE = Format("a picture", (".png", ".svg", ".pdf"), "End it in .png, .svg or .pdf.")
SURFACE = Format("a surface", (".ply", ".obj", ".stl"), "End it in .ply, .obj or .stl.")
CURVE = Format("a curve", (".csv", ".svg"), "End it in .svg or .csv.")
REPORT = Format("a report", (".html", ".htm", ".json"), "End it in .html or .json.")
FOLDER = Format("a folder of files", (), "Leave the suffix out.")
