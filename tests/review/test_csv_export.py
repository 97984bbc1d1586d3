import csv

from napari_lungai import Review, export_csv
from napari_lungai.clinical.nodule import Nodule
from support.synthetic_data import make_analysis, make_noise_scan

RELEASED_HEADER = (
    "seriesuid,coordX,coordY,coordZ,probability,label,fp_per_scan,diameter_mm,suspicion,verdict,"
    "reader,decided_at,reason,confidence,comment,origin,corrected,type,long_axis_mm,short_axis_mm,"
    "mean_diameter_mm,volume_mm3,mean_hu,mass_mg,core_mm,core_mm3,side,lobe,spiculated,benign,form,"
    "wall_mm,cyst_change,worrying,slow_growth,uptake,overruled,change,doubling_days,lung_rads,"
    "brock,fingerprint,models"
)


def test_export_csv_appends_new_columns_after_released_ones(tmp_path):
    review = Review(make_noise_scan())
    review.add_analysis(make_analysis(review.scan))
    review.overrule(1, fissure_displaced=True)
    export_csv(review, tmp_path / "review.csv")

    with (tmp_path / "review.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert ",".join(row).startswith(f"{RELEASED_HEADER},fissure_displaced,reformat_plane,")
    assert Nodule.model_fields.keys() <= row.keys()
    assert (row["models"], row["fissure_displaced"]) == ("net:000000000000", "True")
