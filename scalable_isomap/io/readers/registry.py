"""The input formats. Each is imported on demand, so that a run loads one format's library.

To add a format, write its opener in a module of this package, and add a line to `FORMATS`.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from scalable_isomap.config.options import format_option
from scalable_isomap.data.locations import is_file
from scalable_isomap.errors import InputError

#: The function that reads the files of each kind as one dataset.
_READERS = {
    "array": "arrays:read_arrays",
    "table": "tables:read_tables",
    "images": "images:read_images",
}
#: A directory that contains one of these files is a Zarr array or group.
_ZARR_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


@dataclass(frozen=True)
class FileFormat:
    """A file format. Files of one `kind` can be stacked, whatever their formats."""

    #: "array", "table" or "images".
    kind: str
    extensions: tuple[str, ...]
    #: "module:name" of a callable. An array's takes `(context, path)` and returns a `Variable` by
    #: name. A table's takes `(request, path)` and returns a `Table`. Images need none.
    opener: str = ""
    #: The opener accepts an fsspec URL. Otherwise it is given a downloaded copy.
    reads_urls: bool = False
    #: "module:name" of the function that reads the files, if it is not that of their kind.
    reader: str = ""
    #: The extra of this package that installs the format's library.
    extra: str = ""
    #: Such files often lie beside the data, so a directory or pattern yields them only if it
    #: yields nothing else.
    is_incidental: bool = False

    def import_opener(self) -> Any:
        """Return the callable that opens one file of this format."""
        return self._import_name(self.opener)

    def import_reader(self) -> Any:
        """Return the function that reads files of this kind as one dataset."""
        return self._import_name(self.reader or _READERS[self.kind])

    def _import_name(self, name: str) -> Any:
        try:
            return resolve_name(f"{__package__}.{name}")
        except ModuleNotFoundError as error:
            if not self.extra:
                raise
            raise InputError(
                f"reading {', '.join(self.extensions)} files needs the package {error.name}; "
                f'run pip install "scalable-isomap[{self.extra}]"'
            ) from error


class TypedPath(str):
    """A path whose format the option `format` gives, whatever its extension."""

    file_format: FileFormat

    @classmethod
    def from_format_name(cls, path: str, format_name: str) -> TypedPath:
        """Return `path` with the format of the extension `format_name`, or of delimited "text"."""
        extension = format_name.lower().lstrip(".")
        file_format = _match_extension(".txt" if extension == "text" else f".{extension}")
        if file_format is None:
            raise InputError(
                f"{format_option('format', format_name)} is unknown; give text, or one of the "
                f"extensions {_list_extensions()}"
            )
        typed_path = cls(path)
        typed_path.file_format = file_format
        return typed_path


ZARR_FORMAT = FileFormat("array", (".zarr",), "zarr_stores:list_zarr_variables", reads_urls=True)
FORMATS = (
    FileFormat("array", (".npy",), "numpy_files:list_npy_variables", reads_urls=True),
    FileFormat("array", (".npz",), "numpy_files:list_npz_variables"),
    ZARR_FORMAT,
    FileFormat("array", (".h5", ".hdf5", ".hdf"), "hdf5:list_hdf5_variables"),
    FileFormat("array", (".h5ad",), "h5ad:list_h5ad_variables"),
    FileFormat("array", (".nc", ".nc4"), "netcdf:list_netcdf_variables"),
    FileFormat("array", (".nii",), "nifti:list_nifti_variables", extra="nifti"),
    FileFormat("array", (".edf",), "edf:list_edf_variables", extra="signals"),
    FileFormat("array", (".tdms",), "tdms:list_tdms_variables", extra="signals"),
    FileFormat("array", (".las", ".laz"), "las:list_las_variables", extra="pointclouds"),
    FileFormat("array", (".pcd",), "pcd:list_pcd_variables", extra="pointclouds"),
    FileFormat("array", (".ply",), "ply:list_ply_variables", extra="pointclouds"),
    FileFormat("array", (".mat",), "matlab:list_matlab_variables"),
    FileFormat("array", (".wav",), "wav:list_wav_variables"),
    FileFormat("array", (".idx", "ubyte"), "numpy_files:list_idx_variables"),
    FileFormat(
        "table",
        (".csv", ".tsv", ".txt", ".data", ".dat", ".xyz", ".lvm"),
        "tables.delimited:DelimitedTable",
        reads_urls=True,
    ),
    FileFormat("table", (".parquet",), "tables.parquet:ParquetTable", reads_urls=True),
    FileFormat("table", (".xlsx", ".xlsm"), "excel:ExcelTable", is_incidental=True),
    FileFormat("images", (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".pgm", ".ppm", ".bmp")),
    FileFormat(
        "images",
        (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"),
        reads_urls=True,
        reader="video:read_videos",
        extra="video",
        is_incidental=True,
    ),
)


def find_format(path: str) -> FileFormat | None:
    """Return the format that the extension of `path` names, or None if it is unknown."""
    if isinstance(path, TypedPath):
        return path.file_format
    if file_format := _match_extension(path.lower().removesuffix(".gz")):
        return file_format
    return ZARR_FORMAT if is_zarr_directory(path) else None


def get_format(path: str) -> FileFormat:
    """Return the format of `path`, or raise an InputError that lists the known extensions."""
    if file_format := find_format(path):
        return file_format
    raise InputError(
        f"cannot tell the format of {path}; pass {format_option('format', 'text')} if it is a "
        f"delimited table, or else give {format_option('format')} one of {_list_extensions()}"
    )


def _match_extension(name: str) -> FileFormat | None:
    return next((known for known in FORMATS if name.endswith(known.extensions)), None)


def _list_extensions() -> str:
    return ", ".join(extension for known in FORMATS for extension in known.extensions)


def is_zarr_directory(path: str) -> bool:
    """Return whether `path` holds the metadata of a Zarr array or group."""
    return any(is_file(f"{path}/{name}") for name in _ZARR_METADATA_FILES)
