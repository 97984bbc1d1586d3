"""Import and export of annotations: DICOM SEG and SR, RTSTRUCT, Slicer and LIDC XML."""
