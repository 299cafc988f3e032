"""TIFF and DICOM files, written by their own libraries."""

import io

import pydicom
import tifffile
from pydicom.uid import ExplicitVRLittleEndian

SECRET = "Hidden^Patient"


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def dicom(values, colours="MONOCHROME2", bits=12, change=lambda tags: None, **keywords):
    """With SECRET in public, private, nested and file-level tags, and in the preamble."""
    tags = pydicom.Dataset()
    tags.set_pixel_data(values, colours, bits)
    tags.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    tags.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    tags.file_meta.SourceApplicationEntityTitle = tags.PatientName = tags.PatientID = SECRET
    tags.private_block(0x0029, "maker", create=True).add_new(1, "LO", SECRET)
    tags.RequestAttributesSequence = [pydicom.Dataset()]
    tags.RequestAttributesSequence[0].RequestedProcedureID = SECRET
    tags.preamble = SECRET.encode().ljust(128)
    tags.update(keywords)
    change(tags)
    file = io.BytesIO()
    tags.save_as(file, enforce_file_format=True)
    return file.getvalue()
