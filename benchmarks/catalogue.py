"""Duplicates and broad labels. Defaults are tuned on a set's even rows, and reported on the odd ones.

python benchmarks/catalogue.py planted FOLDER... [--model NAME] [--half report] [--cache FOLDER] [--threshold T]
python benchmarks/catalogue.py stock FOLDER [--model NAME] [--half report] [--cache FOLDER]
python benchmarks/catalogue.py scaling [--sizes 20000,200000] [--spark]
python benchmarks/catalogue.py departments OBJECTS.jsonl [--half report]
"""

import argparse
import io
import json
import random
import tempfile
import time
from pathlib import Path

import labelled
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from typed import drawn

import sparkvlm
from sparkvlm.jobs.vectors.groups import MARGIN, group
from sparkvlm.jobs.vectors.model import THRESHOLDS, VectorSpace
from sparkvlm.jobs.vectors.stored import StoredVectors
from sparkvlm.models import DEFAULT_EMBEDDER

DIMENSION, PLANTED = 768, 1000


def copies(path, seed=""):
    """The file, and four copies of it: resized, recompressed, cropped, and all three."""
    rng, photo = random.Random(f"{path.name}{seed}"), Image.open(path).convert("RGB")

    def resized(image):
        scale = rng.uniform(0.4, 0.8)
        return image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS)

    def cropped(image):
        left, top, right, bottom = (rng.uniform(0, 0.05) * side for side in image.size * 2)
        return image.crop((left, top, image.width - right, image.height - bottom))

    def jpeg(image, quality=90):
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return file.getvalue()

    edited = [jpeg(resized(photo)), jpeg(photo, rng.randint(30, 70)), jpeg(cropped(photo))]
    return [path.read_bytes(), *edited, jpeg(resized(cropped(photo)), 75)]


def embedded(model, folder, count, cache):
    """The vectors of a folder's images, and of copies of the first `count`. Each has its source's and edit's number."""
    saved = Path(cache, f"{Path(model.name).name}-{folder.name}.npz")
    if not saved.exists():
        files = enumerate(sorted(folder.glob("*.jpg")))
        made = [(at, *edit) for at, path in files for edit in enumerate(copies(path)[: 5 if at < count else 1])]
        source, edit, images = zip(*made, strict=True)
        results = model.embed((sparkvlm.Request(None, [image]) for image in images), on_error="fail")
        np.savez(saved, vectors=np.array([item.embedding for item in results], np.float32), source=source, edit=edit)
    arrays = np.load(saved)
    return arrays["vectors"], arrays["source"], arrays["edit"]


def planted(arguments):
    """A copy is found if it is in its source's group. A row is false if its group keeps another source's row."""
    model = sparkvlm.load(arguments.model)
    threshold, margin = arguments.threshold, arguments.margin
    with tempfile.TemporaryDirectory() as scratch:
        for number, folder in enumerate(arguments.folders):
            # The later folders are a check on false groups, and need few copies.
            vectors, source, edit = embedded(model, folder, 30 if number else 200, arguments.cache or scratch)
            closeness = VectorSpace.of(vectors.shape[1:], []).closeness(threshold, margin, None if threshold else model)
            half = source % 2 == (arguments.half == "report")
            tables = {"four copies": half, "one copy": half & ((edit == 0) | (edit == 1 + source // 2 % 4))}
            for name, rows in {**tables, "no copies": half & (edit == 0)}.items():
                sources, is_copy = source[rows], edit[rows] > 0
                names = list(map(str, range(rows.sum())))
                kept = (groups := group(vectors[rows], names, np.zeros(len(names)), closeness)).kept
                found = (kept == kept[np.searchsorted(sources, sources)])[is_copy]
                counts = {"rows": len(names), "copies": len(found), "found": int(found.sum())}
                counts |= {"false": int((sources[kept] != sources).sum()), "documents": groups.is_document.count(True)}
                print(json.dumps({"set": folder.name, "table": name, **counts}))


def stock(arguments):
    """Eight photos get 40 copies each, among the other photos."""
    model, first = sparkvlm.load(arguments.model), int(arguments.half == "report")
    with tempfile.TemporaryDirectory() as scratch:
        vectors, _, edit = embedded(model, arguments.folder, 200, arguments.cache or scratch)
        saved = Path(arguments.cache or scratch, f"{Path(model.name).name}-stock-{arguments.half}.npy")
        if not saved.exists():
            paths = sorted(arguments.folder.glob("*.jpg"))[first:16:2]
            images = (image for path in paths for seed in range(10) for image in copies(path, seed)[1:])
            results = model.embed((sparkvlm.Request(None, [image]) for image in images), on_error="fail")
            np.save(saved, np.array([item.embedding for item in results], np.float32))
        photos, many = vectors[edit == 0][first::2], np.load(saved)
    source = np.r_[: len(photos), np.arange(len(many)) // 40]
    closeness = VectorSpace.of(photos.shape[1:], []).closeness(None, MARGIN, model)
    kept = group(np.vstack([photos, many]), list(map(str, range(len(source)))), np.zeros(len(source)), closeness).kept
    found = (kept == kept[source])[len(photos) :].reshape(-1, 40).sum(axis=1)
    print(json.dumps({"found_of_40": found.tolist(), "false": int((source[kept] != source).sum())}))


def synthetic(count):
    """Vectors like SigLIP's: in a narrow cone, with most variance in few directions, in topics of very unequal size.

    The last rows are copies of the first, 0.9 to 0.99 similar to them. Before those, 2% of the rows are one vector.
    """
    rng = np.random.default_rng(0)
    spectrum = (np.arange(1, DIMENSION + 1, dtype=np.float32) + 10) ** -0.6

    def directions(rows):
        found = rng.standard_normal((rows, DIMENSION), np.float32) * spectrum
        return found / np.linalg.norm(found, axis=1, keepdims=True)

    def zipf(options):
        return rng.choice(options, count, p=(weights := 1 / np.arange(1, options + 1)) / weights.sum())

    kinds = directions(1) * 0.5**0.5 + directions(50)[np.arange(2000) % 50] * 0.1**0.5 + directions(2000) * 0.15**0.5
    vectors = kinds[zipf(2000)] + directions(count) * 0.25**0.5
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    sources, aside = vectors[:PLANTED], directions(PLANTED)
    aside -= (aside * sources).sum(axis=1, keepdims=True) * sources
    aside /= np.linalg.norm(aside, axis=1, keepdims=True)
    cosine = rng.triangular(0.9, 0.97, 0.99, (PLANTED, 1))
    vectors[-PLANTED:] = cosine * sources + np.sqrt(1 - cosine**2) * aside
    vectors[-PLANTED - count // 50 : -PLANTED] = vectors[PLANTED]
    truth = np.r_[np.arange(count - PLANTED - count // 50), [PLANTED] * (count // 50), np.arange(PLANTED)]
    return vectors @ np.linalg.qr(rng.standard_normal((DIMENSION, DIMENSION), np.float32))[0], truth


def exactly_found(vectors):
    """The planted pairs that meet the margin, seen from either row, when each is compared with every other row."""
    rows = np.r_[:PLANTED, len(vectors) - PLANTED : len(vectors)]
    nearest = np.vstack([np.partition(1 - vectors[some] @ vectors.T, (1, 2))[:, :3] for some in np.split(rows, 20)])
    return (nearest[:, 2] >= MARGIN * nearest[:, 1]).reshape(2, -1).any(axis=0)


def scaling(arguments):
    """From a Parquet file to the groups. Under Spark, the processor seconds are only the driver's."""
    spark, threshold, seconds = arguments.spark and sparkvlm.start(), THRESHOLDS["siglip"], []
    for count in [5000, *map(int, arguments.sizes.split(","))]:  # the first only warms up
        vectors, truth = synthetic(count)
        with tempfile.TemporaryDirectory() as folder:
            cells = pa.FixedSizeListArray.from_arrays(vectors.ravel(), DIMENSION).cast(pa.list_(pa.float32()))
            table = pa.table({"id": np.arange(count), "embedding": cells})
            pq.write_table(table, f"{folder}/a.parquet", row_group_size=4096, use_dictionary=False)
            wall, processor = time.perf_counter(), time.process_time()
            if spark:
                found = sparkvlm.duplicates(spark.read.parquet(folder), "id", threshold=threshold)
                found = found.drop("embedding").toPandas()
            else:
                found = StoredVectors(folder, None).duplicates(["id"], threshold, MARGIN, None, None).to_pandas()
            seconds.append((time.perf_counter() - wall, time.process_time() - processor))
        if len(seconds) > 1:
            kept = found.sort_values("id")["duplicate_group"].astype(int).to_numpy()
            paired, exact = kept[:PLANTED] == kept[-PLANTED:], exactly_found(vectors)
            figures = {
                "seconds": seconds[-1][0],
                "processor_seconds": seconds[-1][1],
                "growth": seconds[-1][0] / seconds[1][0],
                "processor_growth": seconds[-1][1] / seconds[1][1],
            }
            counts = {
                "planted": PLANTED,
                "found": paired.sum(),
                "exact_search_finds": exact.sum(),
                "of_those_missed": (exact & ~paired).sum(),
                "false": (truth[kept] != truth).sum(),
                "exact_copies_missed": (kept[truth == PLANTED] != PLANTED).sum(),
            }
            rounded = {name: round(value, 1) for name, value in figures.items()}
            print(json.dumps({"rows": count, **rounded, **{name: int(n) for name, n in counts.items()}}), flush=True)


def departments(arguments):
    """The departments are model-labelled, from each photo's ImageNet label. A photo that fits none is left out."""
    files = json.loads(Path(__file__).with_name("departments.json").read_text(encoding="utf-8"))
    department = {file: name for name, some in files.items() for file in some.split()}
    items, model = labelled.read(arguments.objects), sparkvlm.load(arguments.model)
    pool, items = sorted({item["label"] for item in items}), items[arguments.half == "report" :: 2]
    lists = {
        "departments": [(item, department.get(Path(item["file"]).stem), list(files)) for item in items],
        "tags": [(item, item["label"], drawn(item, pool, 8)) for item in items],
    }
    for name, rows in lists.items():
        for is_listed in (True, False):
            asked = [(item, right, [c for c in some if is_listed or c != right]) for item, right, some in rows if right]
            requests = [sparkvlm.Request(None, [item["path"]], choices=some) for item, _, some in asked]
            results = list(model.generate(requests, multi_label=True, on_error="fail"))
            given = [result.value for result in results]
            found = sum(right in labels for (_, right, _), labels in zip(asked, given, strict=True))
            counts = {"found": found, "others_given": sum(map(len, given)) - found, "no_label": given.count([])}
            missed = [(r.scores, right) for (_, right, _), r in zip(asked, results, strict=True) if not r.value]
            counts["of_those_best_is_right"] = sum(max(scores, key=scores.get) == right for scores, right in missed)
            print(json.dumps({"labels": name, "right_one_listed": is_listed, "rows": len(asked), **counts}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    flags = {work: commands.add_parser(work.__name__) for work in (planted, stock, scaling, departments)}
    for work, own in flags.items():
        own.set_defaults(work=work)
    for own in flags[planted], flags[stock], flags[departments]:
        own.add_argument("--model", default=DEFAULT_EMBEDDER)
        own.add_argument("--half", choices=("tune", "report"), default="report")
    flags[planted].add_argument("folders", nargs="+", type=Path)
    flags[stock].add_argument("folder", type=Path)
    for own in flags[planted], flags[stock]:
        own.add_argument("--cache", help="a folder in which to keep the vectors between runs")
    flags[planted].add_argument("--threshold", type=float)
    flags[planted].add_argument("--margin", type=float, default=MARGIN)
    flags[scaling].add_argument("--sizes", default="20000,200000")
    flags[scaling].add_argument("--spark", action="store_true")
    flags[departments].add_argument("objects")
    arguments = parser.parse_args()
    arguments.work(arguments)


if __name__ == "__main__":
    main()
