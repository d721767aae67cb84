from pyspark.sql import functions as F

from sparkvlm.images.reader import Reader
from sparkvlm.spark.pages import with_pages
from tests.spark.helpers import images, table
from tests.support import document


def test_a_long_document_is_rendered_by_every_task_and_as_by_one(spark):
    df, reader = (
        table(spark, [document(61, "TIFF"), document(5, "PDF"), images(1)[0], b"junk", None]),
        Reader.of({"pages": "each"}),
    )

    def rendered(tasks):
        rows = with_pages(df, "pages", F.array("content"), reader, tasks)
        return rows.select("id", F.col("pages")[0].alias("page"), F.spark_partition_id().alias("task")).collect()

    alone, shared = (sorted(rendered(tasks), key=lambda row: (row.id, row.page.number or 0)) for tasks in (1, 2))
    assert [row[:2] for row in shared] == [row[:2] for row in alone]
    assert [row.page.number for row in shared] == [*range(1, 62), *range(1, 6), 1, None, None]
    assert 15 < sum(row.task for row in shared if row.id == 0) < 46
