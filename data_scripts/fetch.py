"""Fetch the public data sets. They keep their publishers' terms, so none is part of dglsess.

    python data_scripts/fetch.py DATA [NAME...]

The four standard splits go to DATA/benchmarks/NAME, from fixed commits and checked against their SHA-256.
The papers' raw logs (yoochoose-raw, diginetica-raw, retailrocket-raw) are behind a login or an agreement:
for those it says what to download and where to put it, and checks what is there.
"""

import argparse
import hashlib
import http.client
import shutil
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Split:
    directory: str  # repository/commit/path
    checksums: dict[str, str]


@dataclass(frozen=True)
class RawLog:
    publisher: str
    page: str
    files: tuple[str, ...]
    flags: str


SPLITS = {
    "diginetica": Split(
        "CCIIPLab/GCE-GNN/32e2eb918d41d8d60a5fc1271a8c458125e036f6/datasets/diginetica",
        {
            "all_train_seq.txt": "55694865221c682aaa9df6cd5a4ddccff5de902334df5605c5767ee464e11365",
            "test.txt": "b2b81f9cb22feb2174feeb3e678b9de5e41ff1653bf23cdaf9046e5404f002ff",
        },
    ),
    "yoochoose1_64": Split(
        "YuhanZhen/WSDM23-DGNNs--for-Session-based-Recommendation/f3588018ca2e15d560bf4d1c4fc8f2537c49de0a"
        "/datasets/yoochoose1_64",
        {
            "all_train_seq.txt": "41408f34a4dcfcd406e034fa14e4b2b583d66fedb1b85d1257645797b94988ae",
            "test.txt": "3006ec5cb4b695261efd7b2c5780586b0a5e95e948013e356de8fe45188b6375",
        },
    ),
    "retailrocket": Split(
        "RecoHut-Datasets/retail_rocket/881d639e3af124dff47b4570c0ca1ce1c859b89c",
        {
            "all_train_seq.txt": "dcb31faa5037c527b516b4d8e3aa6d81b81549e45f4ead3b02ca99c6ecd67181",
            "test.txt": "212345e160a899fb64451aa1288407fdf65816e8c128905bd98784bce1256c85",
        },
    ),
    "tmall": Split(
        "CCIIPLab/GCE-GNN/5054b78f00e2cdb143de952e6574285d88ec422e/datasets/Tmall",
        {
            "all_train_seq.txt": "40219a3222bc575e7061bd665c6dcaa4af3c37a8f8975868689ae0375b765d9c",
            "test.txt": "7813a743324943488c37efa35b511ec649dfcd7697f28f33dcb3d18420d3da5d",
        },
    ),
}
RAW_LOGS = {
    "yoochoose-raw": RawLog(
        "YOOCHOOSE GmbH, RecSys Challenge 2015",
        "https://www.kaggle.com/datasets/chadgostopp/recsys-challenge-2015",
        ("yoochoose-clicks.dat", "yoochoose-buys.dat"),
        "--format yoochoose --protocol paper --fraction 1/64",
    ),
    "diginetica-raw": RawLog(
        "Diginetica, CIKM Cup 2016",
        "https://competitions.codalab.org/competitions/11161#learn_the_details-data2",
        ("train-item-views.csv", "train-purchases.csv"),
        "--format diginetica --protocol paper",
    ),
    "retailrocket-raw": RawLog(
        "Retailrocket",
        "https://www.kaggle.com/datasets/retailrocket/ecommerce-dataset",
        ("events.csv",),
        "--format retailrocket --protocol paper",
    ),
}


def has_checksum(path: Path, checksum: str) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == checksum


def fetch_split(split: Split, directory: Path, mirror: str) -> bool:
    directory.mkdir(parents=True, exist_ok=True)
    for name, checksum in split.checksums.items():
        if has_checksum(directory / name, checksum):
            continue
        url, partial = f"{mirror.rstrip('/')}/{split.directory}/{name}", directory / f"{name}.partial"
        try:
            with urllib.request.urlopen(url, timeout=60) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
            if not has_checksum(partial, checksum):
                raise ValueError("it does not have the expected checksum")
            partial.replace(directory / name)
        except (OSError, ValueError, http.client.HTTPException) as error:
            print(f"Could not fetch {url}: {error}", file=sys.stderr)
            return False
        finally:
            partial.unlink(missing_ok=True)
    print(f"Ready: dglsess preprocess {directory}")
    return True


def check_raw_log(log: RawLog, directory: Path) -> bool:
    if missing := [name for name in log.files if not (directory / name).is_file()]:
        print(f"{log.publisher}: sign in at {log.page}, download {' and '.join(missing)}, and unpack into {directory}.")
        return False
    print(f"Ready: dglsess preprocess {' '.join(str(directory / name) for name in log.files)} {log.flags}")
    return True


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join([*SPLITS, *RAW_LOGS])}; by default the splits"
    )
    parser.add_argument("--mirror", default=GITHUB, help="a server with GitHub's raw paths")
    flags = parser.parse_args(arguments)
    if unknown := set(flags.names) - {*SPLITS, *RAW_LOGS}:
        parser.error(f"unknown data set {min(unknown)}")
    ready = [
        fetch_split(SPLITS[name], flags.data / "benchmarks" / name, flags.mirror)
        if name in SPLITS
        else check_raw_log(RAW_LOGS[name], flags.data / "raw" / name.removesuffix("-raw"))
        for name in flags.names or SPLITS
    ]
    return 0 if all(ready) else 1


if __name__ == "__main__":
    sys.exit(main())
